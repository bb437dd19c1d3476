"""What is used of a dbt profile: the adapter's type, the names, and DuckDB's settings. Nothing else is rendered."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replay_pipeline.errors import ProjectError
from replay_pipeline.project.dbt_files import DBT_PROJECT, dot_env, read_yaml

_USABLE = r"(?!(memory|main|system|temp)$)[\w-]+"
# These are about credentials, places and resources, and change no result.
_NOT_ABOUT_ROWS = re.compile(
    r"s3_|azure|http|cert|secret|key|token|password|director|_path|extension|external|allow|access|thread|memory|"
    r"motherduck|log|profil|lock|checkpoint|wal_|storage|user|insertion_order|cache|progress|buffer|optimizer|"
    r"threshold|pg_|mysql|sqlite|timeout|retr|arrow|pandas|python|explain|alloc|compress|max_|download|ducklake|query_tag"
)


def may_change_rows(setting: str) -> bool:
    return not _NOT_ABOUT_ROWS.search(setting.lower())


@dataclass(frozen=True)
class Profile:
    """Without an `adapter`, none was found. `name` is the one that the project asks for, if any."""

    name: str = ""
    adapter: str | None = None
    target: str = "prod"
    database: str = "replay"
    schema: str = "main"
    settings: dict[str, str] = field(default_factory=dict)


def find_profile(root: Path, variables: Mapping[str, Any], target: str | None) -> Profile:
    """Where `dbt build` would, if it were run in the project's folder. Raises ProjectError."""
    environment = dot_env(root) | dict(os.environ)

    def option(name: str) -> str | None:
        return environment.get(f"DBT_ENGINE_{name}") or environment.get(f"DBT_{name}")

    def text(value: object) -> str:
        return rendered(str(value), variables, environment)

    name = option("PROFILE") or text(read_yaml(root / DBT_PROJECT).get("profile") or "")
    folders = [root / os.path.expanduser(given)] if (given := option("PROFILES_DIR")) else [root, Path.home() / ".dbt"]
    file = next((each for folder in folders if (each := folder / "profiles.yml").is_file()), None)
    if not (file and isinstance(profile := read_yaml(file).get(name), dict)):
        return Profile(name, target=target or option("TARGET") or Profile.target)
    target, outputs = target or option("TARGET") or text(profile.get("target", "default")), profile.get("outputs")
    if not (isinstance(outputs, dict) and isinstance(output := outputs.get(target), dict)):
        raise ProjectError(f"{file}: the profile {name} has no target {target!r}.", "Set target under [dbt].")
    names, settings = dict[str, str](), dict[str, str]()
    for own, keys in (
        ("database", ("path", "project", "catalog", "dbname", "database")),
        ("schema", ("dataset", "schema")),
    ):
        for key in filter(output.get, keys):
            with suppress(ProjectError):  # as where the variable is set only on the warehouse's machines
                value = Path(text(output[key])).stem if key == "path" else text(output[key])
                names |= {own: value} if re.fullmatch(_USABLE, value) else {}
    for table in (each for each in map(output.get, ("config_options", "settings")) if isinstance(each, dict)):
        own_settings = {str(key).lower(): value for key, value in table.items()}
        settings |= {key: text(value) for key, value in own_settings.items() if may_change_rows(key)}
    return Profile(name, text(output.get("type", "")).lower(), target, settings=settings, **names)


def rendered(text: str, variables: Mapping[str, Any], environment: Mapping[str, str], **given: object) -> str:
    """A value in dbt's YAML. Raises ProjectError.

    >>> rendered("{{ var('a', 1) | as_number }}-{{ env_var('B') }}", {}, {"B": "b"})
    '1-b'
    """
    if "{" not in text:
        return text
    from jinja2 import StrictUndefined, TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    def finder(values: Mapping[str, Any]) -> object:
        def find(name: str, *default: object, **named: object) -> object:
            for value in [values[name]] if name in values else [*default, *named.values()]:
                return value
            raise TemplateError(f"{name} is not set")

        return find

    jinja = SandboxedEnvironment(undefined=StrictUndefined)
    jinja.filters |= dict.fromkeys(("as_bool", "as_number", "as_native", "as_text"), lambda value: value)
    try:
        return jinja.from_string(text).render(var=finder(variables), env_var=finder(environment), **given)
    except (TemplateError, TypeError, ValueError) as error:
        raise ProjectError(f"dbt's setting {text} cannot be rendered: {error}.", "Set it, or correct it.") from None
