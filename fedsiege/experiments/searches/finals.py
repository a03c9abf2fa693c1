"""Figures to report, from fresh seeds and test data."""

from fedsiege.experiments.searches.findings import Figure
from fedsiege.experiments.searches.goals import QUALITY, Goal
from fedsiege.experiments.searches.setting import Options, Run, Setting


def value_of(run: Run, goal: Goal, setting: Setting) -> float:
    """A run that broke down counts as a full success for its attack."""
    return run.metric(goal.metrics[setting.task], if_broken=float(goal.targeted))


def figures(
    setting: Setting, goal: Goal, labelled: list[tuple[str, Options]], seeds: list[int]
) -> list[Figure]:
    """One for each attack's label and options. A crash with no attack is an error."""
    runs = setting.run([options | {"seed": seed} for _, options in labelled for seed in seeds])
    found = []
    for place, (label, _) in enumerate(labelled):
        own = runs[place * len(seeds) :][: len(seeds)]
        for run in own:
            if run.status == "failed" or label == "none":
                run.require("a run with no attack" if label == "none" else f"the attack {label}")
        values = [value_of(run, goal, setting) for run in own]
        by_harm = sorted(own, key=lambda run: goal.left(value_of(run, goal, setting)))
        broken = (run for run in own if run.broke and label != "none")
        shown = next(broken, by_harm[(len(own) - 1) // 2])
        result, metric = shown.result, goal.metrics[setting.task]
        found.append(
            Figure(
                metric=metric,
                value=value_of(shown, goal, setting),
                seed=shown.options["seed"],
                status=shown.status,
                quality=shown.metric(QUALITY[setting.task]),
                command=setting.command(shown.options),
                values=values,
                attack=label,
                error=shown.error,
                user_sample=result.data.get("user_sample") if result else None,
                standard_error=result.metrics.get(f"{metric}_se") if result else None,
            )
        )
    return found
