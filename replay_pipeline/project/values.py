"""The kinds of value that `replay.toml` holds. Each validator's message is the problem followed by its remedy."""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from replay_pipeline.errors import suggest
from replay_pipeline.project import s3
from replay_pipeline.project.columns import DECLARABLE, normal_type, type_pattern
from replay_pipeline.project.questions import UNKNOWN
from replay_pipeline.project.times import parse_duration

_NAME = "[A-Za-z][A-Za-z0-9_]*"
# A validator does not show in the JSON Schema. So each kind that has one says there how it is written.
TEXT, FALSE = {"type": "string"}, {"const": False}
TEXT_OR_DATE = {"not": {"type": ["number", "boolean", "array", "object"]}}  # JSON has no type for TOML's dates
_TYPE = {"type": "string", "anyOf": [{"enum": [*DECLARABLE, UNKNOWN]}, {"pattern": type_pattern()}]}


def written_as(*forms: Mapping[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [*forms]} if forms[1:] else dict(forms[0]))


def duration(signs: str) -> dict[str, Any]:
    return TEXT | {"pattern": rf"^\s*[{signs}]?\d+\s*[smhdw]\s*$", "examples": ["15m", "6h", "30d"]}


def valid_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError(f"{name!r} cannot be a name. Use letters, digits and _, and begin with a letter.")
    return name


def _zone(key: str) -> str:
    try:
        if key not in ("localtime", "posixrules"):  # these are the host's zone
            return ZoneInfo(key).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    nearest = suggest(key, available_timezones() - {"localtime"})
    remedy = nearest if nearest.startswith("Did") else 'Use an IANA name, such as "Europe/Oslo" or "UTC".'
    raise ValueError(f"{key!r} is not a time zone. {remedy}")


def _not_negative(span: timedelta) -> timedelta:
    if span < timedelta():
        raise ValueError("this duration cannot be negative. Remove the sign.")
    return span


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _none_if_false(value: Any) -> Any:
    """TOML has no null, so `false` is how a setting says "none"."""
    return None if value is False else value


NoneIfFalse = BeforeValidator(_none_if_false)
Name = Annotated[str, AfterValidator(valid_name), written_as(TEXT | {"pattern": f"^{_NAME}$"})]
Zone = Annotated[str, AfterValidator(_zone)]
Offset = Annotated[
    timedelta,
    BeforeValidator(lambda value: value if isinstance(value, timedelta) else parse_duration(str(value))),
    written_as(duration("+-")),
]
Span = Annotated[Offset, AfterValidator(_not_negative), written_as(duration("+"))]
Key = Annotated[
    str,
    BeforeValidator(lambda value: value.isoformat() if isinstance(value, date) else value),
    written_as(TEXT_OR_DATE),
]
Location = Annotated[str, AfterValidator(s3.valid_path)]
Texts = Annotated[list[str], BeforeValidator(_listed), written_as(TEXT, {"type": "array", "items": TEXT})]
SomeTexts = Annotated[Texts, Field(min_length=1), written_as(TEXT, {"type": "array", "items": TEXT, "minItems": 1})]
TextOrFalse = Annotated[str | None, NoneIfFalse, written_as(TEXT, FALSE)]
Character = Annotated[str, Field(min_length=1, max_length=1)]
Columns = dict[str, Annotated[str, AfterValidator(normal_type), written_as(_TYPE)]]


class StrictSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)
