"""Facts about data as lines for the terminal."""

from typing import Any


def shown(value: Any) -> str:
    """A fact as one line of text, with no control character from a user's file."""
    if isinstance(value, dict):
        return "; ".join(f"{key}: {shown(part)}" for key, part in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(repr, value))
    if isinstance(value, int):
        return f"{value:,}"
    return value if value.isprintable() else repr(value)


def data_lines(data: dict[str, Any]) -> list[str]:
    """The counts, and then how the source was read, so that a misreading shows."""
    facts = {key.replace("_", " "): value for key, value in data.items() if value}
    name = facts.pop("name")
    facts.pop("user sample", None)  # The name has it.
    reading = [
        f"{key.title():<9}{shown(facts.pop(key))}" for key in ("columns", "split") if key in facts
    ]
    return [f"{name} ({', '.join(f'{key}: {value}' for key, value in facts.items())})", *reading]
