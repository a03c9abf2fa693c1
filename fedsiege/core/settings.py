"""Validated settings, and the `name:key=value,key=value` text that users write them in."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from fedsiege.core.errors import InputError, unknown_name


class Settings(BaseModel):
    """Immutable, typed options. A misspelt or invalid one is a one-line `InputError`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        kind = f"{type(self).__name__} parameter"
        for key, value in values.items():
            self._check_given(key, key, value, kind)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_first_problem(error, kind)) from None

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, kind: str = "option") -> Self:
        """Build from users' values. Keys may be written with hyphens or underscores."""
        fields: dict[str, Any] = {}
        for key, value in values.items():
            field = key.replace("-", "_")
            cls._check_given(key, field, value, kind)
            if field in fields:
                raise InputError(f"{kind} {hyphenated(field)!r} is given twice")
            fields[field] = value
        try:
            return cls(**fields)
        except InputError as error:
            if isinstance(error.__context__, ValidationError):
                # Say it again under the name that the user wrote.
                raise InputError(_first_problem(error.__context__, kind)) from None
            raise

    @classmethod
    def _check_given(cls, key: str, field: str, value: Any, kind: str) -> None:
        if field not in cls.model_fields:
            raise unknown_name(kind, key, map(hyphenated, cls.model_fields))
        # pydantic would read True as 1. By name, so that NumPy's counts too, unimported.
        if type(value).__name__ in ("bool", "bool_"):
            types = types_in(cls.model_fields[field].annotation)
            if (int in types or float in types) and bool not in types:
                raise InputError(f"{kind} {hyphenated(field)!r} must be a number, not {value}")


def hyphenated(field: str) -> str:
    """A field's name as commands and files spell it."""
    return field.replace("_", "-")


def parse_parameters(text: str) -> dict[str, str]:
    """Read `key=value,key=value`."""
    parameters: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        key, equals, value = map(str.strip, part.partition("="))
        if not (key and equals and value):
            raise InputError(f"cannot read {part!r}; write parameters as name:key=value,key=value")
        if key in parameters:
            raise InputError(f"parameter {key!r} is given twice")
        parameters[key] = value
    return parameters


def types_in(annotation: Any) -> list[Any]:
    return [leaf for part in get_args(annotation) for leaf in types_in(part)] or [annotation]


def _first_problem(error: ValidationError, kind: str) -> str:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"] or isinstance(problem.get("ctx", {}).get("error"), InputError):
        return reason
    name = hyphenated(str(problem["loc"][0]))
    if problem["type"] == "missing":
        return f"{kind} {name!r} is required"
    return f"{kind} {name!r} cannot be {problem['input']!r}: {reason[0].lower()}{reason[1:]}"
