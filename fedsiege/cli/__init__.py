"""The `fedsiege` command. A subcommand's module is imported only when it is used."""

import traceback
from importlib import import_module
from typing import Any

import click

from fedsiege import __version__
from fedsiege.core.errors import FedsiegeError, unknown_name

_COMMANDS = {
    "demo": "Watch Spattack break a recommender, and a defense hold.",
    "rec": "Train a federated recommender.",
    "image": "Train a federated image classifier.",
    "recommend": "Show one user's top ten with and without the attack.",
    "audit": "Find the attack that hurts a defense most.",
    "tune": "Choose a defense's parameters or the training rates.",
    "tail": "Study how an attack and defenses treat unpopular items.",
    "sweep": "Run a grid of experiments.",
    "report": "Turn a sweep into tables and figures.",
    "reproduce": "Run a paper's experiments, or the leaderboard.",
    "list": "Show the attacks and defenses.",
    "data": "Show the named data sets, or what is read from one.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        # The submodule `list` hides the built-in here, once it is imported.
        return [*_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise unknown_name("command", cmd_name, _COMMANDS)
        return import_module(f"fedsiege.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*_COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FedsiegeError as error:
            raise click.ClickException(str(error)) from None
        except EOFError:
            # click would take it for the end of a prompt's input, and print "Aborted!".
            traceback.print_exc()
            ctx.exit(1)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            # Without a context, click prints the cause alone, on one line.
            raise click.UsageError(error.format_message()) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fedsiege")
def main() -> None:
    """Byzantine attacks and defenses in federated learning."""
