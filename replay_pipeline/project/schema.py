"""A JSON Schema of `replay.toml`, by which editors complete and check it. Only loading checks settings together."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from replay_pipeline.errors import UsageError
from replay_pipeline.project.loading import PROJECT_FILE, missing_project
from replay_pipeline.project.settings import Settings
from replay_pipeline.project.times import format_duration

# Its name begins with a dot, so that a source whose path is `*.json` does not read it.
SCHEMA_FILE = ".replay.schema.json"
LINK = f"#:schema ./{SCHEMA_FILE}"
_FROM_ENVIRONMENT = {"type": "string", "pattern": r"\$\{\w+\}"}


class _Generator(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        return format_duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)


def json_schema() -> dict[str, Any]:
    schema = _for_toml(Settings.model_json_schema(schema_generator=_Generator))
    source = schema["$defs"]["Source"]
    answered = {"required": source.pop("required"), "oneOf": [{"required": ["path"]}, {"required": ["url"]}]}
    source |= {"if": {"required": ["questions"]}, "else": answered}
    has_input = {"anyOf": [{"required": ["sources"]}, {"required": ["dbt"]}]}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": PROJECT_FILE, **schema, **has_input}


def write_schema(root: Path) -> bool:
    """Returns whether the project file links it. That need not be valid, since the schema helps to make it so."""
    if not (root / PROJECT_FILE).is_file():
        raise missing_project(root)
    try:
        (root / SCHEMA_FILE).write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}.", "Check its permissions.") from None
    return LINK in (root / PROJECT_FILE).read_text(encoding="utf-8-sig", errors="replace").splitlines()


def _for_toml(schema: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, any text may hold `${NAME}`, and the classes' docstrings are not written for users."""
    own = {name: each for name, each in schema.items() if name not in ("title", "description") and each is not None}
    if own.get("default") in ([], {}):
        del own["default"]
    for name in own.keys() & {"$defs", "properties"}:
        own[name] = {key: _for_toml(each) for key, each in own[name].items()}
    for name in own.keys() & {"items", "additionalProperties"}:
        own[name] = _for_toml(own[name]) if isinstance(own[name], dict) else own[name]
    if "patternProperties" in own:  # as it is, that would let a table of any other name pass unchecked
        ((pattern, table),) = own.pop("patternProperties").items()
        own |= {"propertyNames": {"pattern": pattern}, "additionalProperties": _for_toml(table)}
    if "anyOf" in own:
        forms = [_for_toml(each) for each in own.pop("anyOf") if each != {"type": "null"}]
        return own | (forms[0] if len(forms) == 1 else {"anyOf": forms})
    if limits := {name: own.pop(name) for name in ("enum", "pattern", "maxLength") if name in own}:
        own["anyOf"] = [limits, _FROM_ENVIRONMENT]
    return own
