"""Draft a project that replays a dbt project, from its YAML files. dbt itself is not needed yet."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError, ProjectError, UsageError
from replay_pipeline.intake.reading.inference import column_names
from replay_pipeline.intake.scaffold import names, roles
from replay_pipeline.intake.scaffold.draft import SourceDraft, draft_table
from replay_pipeline.intake.scaffold.templates import joined, project_lines, source_lines
from replay_pipeline.project import dbt_files
from replay_pipeline.project.columns import TIME_TYPES, is_reserved, sql_type
from replay_pipeline.project.dbt_profile import find_profile, rendered
from replay_pipeline.project.questions import UNKNOWN, Answer, as_toml, comment

_TYPES = {
    r"timestamp_?(l?tz)\b.*|timestamp.*withtimezone": "timestamp",
    r"(timestamp|datetime)[\w()]*": "timestamp_ntz",
    r"date": "date",
    r"bool(ean)?": "boolean",
    r"u?(tiny|small|big|huge)?int(eger|\d+)?": "integer",
    r"(float|double|real)[\w()]*": "float",
    r"(n?(var)?char|character|text|string|uuid|json|time)[\w()]*": "text",
}
# What dbt's YAML may state, and no declared type says.
_FINER = {"uuid": "UUID", "json": "JSON", "time": "TIME", "real": "FLOAT", "float4": "FLOAT"}
_ZONED_BY_DEFAULT = ("bigquery", "spark", "databricks")
_Table = dict[str, Any]


def drafted_settings(project: str, root: Path, dbt: Path, encoding: str) -> tuple[str, list[str]]:
    """The project file, and what there is to say about it."""
    files = [file for folder in (dbt, *dbt_files.packages(dbt)) for file in dbt_files.own_files(folder)]
    tables = [(source, table) for file in files if file.suffix in (".yml", ".yaml") for source, table in _tables(file)]
    models = {
        re.sub(r"_v\d+$", "", file.stem) for file in files if file.suffix in (".sql", ".py") and "models" in file.parts
    }
    taken, adapter = Counter([*models, *(table["name"] for _, table in tables)]), _adapter(dbt)
    variables = _variables(dbt)
    seeds = {*_seeds(dbt, variables)}
    lines, drafts, undocumented, finer = [], [], [], []
    for source, table in tables:
        name = f"{source['name']}_{table['name']}" if taken[table["name"]] > 1 else table["name"]
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        sample, identifier = _sample(root, dbt, name, source, table), table.get("identifier", table["name"])
        if not sample and (_value(identifier, variables) in seeds or _is_disabled(variables, source, table)):
            continue
        stated = {each["name"]: str(each.get("data_type", "")).lower() for each in _named(table.get("columns"))}
        types = {column: _type(written, adapter) for column, written in stated.items()}
        draft = _from_sample(sample, root, encoding, types) if sample else None
        if draft and sample and sample.parent == root / "data" / name:
            draft.settings["path"] = f"data/{name}/*{sample.suffix}"
        if draft and (loaded := _loaded_at(draft.settings["columns"], source, table)):
            draft.settings["available"] = {"column": loaded}
            draft.questions[:] = [each for each in draft.questions if each.about != "available"]
        drafts.append(replace(draft, name=name) if draft else _from_yaml(name, source, table, types))
        own = source_lines(drafts[-1])
        if not (draft or stated):
            undocumented.append(name)
            note = comment(f"dbt documents no column of {name}. List them, and remove one # from each line.")
            own = ["", *note, *(f"# {each}".rstrip() for each in own[1:])]
        lines += own
        if found := dict(_warehouse_types(drafts[-1], stated, sample if draft else None)):
            finer.append(f"{name} = {as_toml(found)}")
    head = [*project_lines(project, drafts), "", "[dbt]", f"project = {as_toml(os.path.relpath(dbt, root))}"]
    head += [
        '# command = "dbt"  # dbt-core with the DuckDB adapter',
        '# clock = "cutoff"  # now() and current_date then mean the cutoff',
    ]
    if adapter not in (None, "duckdb"):
        head += [f"# as_duckdb = true  # the profile is for {adapter}. `replay check` says what differs"]
    if seeds:
        head += [
            "",
            *comment("A seed is known at every cutoff. If its rows arrived over time, declare it as a source."),
        ]
    if finer:
        head += ["", "[dbt.types]  # these columns as the warehouse has them", *finer]
    said = ["Answer the questions in its comments. `replay check` lists those that are open."] if lines else []
    if undocumented:
        said.append(f"Declare the columns of {', '.join(undocumented)}, since dbt does not list them.")
    return joined([*head, *lines]), said


def _adapter(dbt: Path) -> str | None:
    with suppress(ProjectError):  # `check` raises it
        return find_profile(dbt, {}, None).adapter
    return None


def _variables(dbt: Path) -> dict[str, Any]:
    """Those that are set under a package's name too."""
    found = dbt_files.read_yaml(dbt / dbt_files.DBT_PROJECT).get("vars") or {}
    return found | {name: value for each in found.values() if isinstance(each, dict) for name, value in each.items()}


def _value(written: object, variables: Mapping[str, Any]) -> str | None:
    """None where only dbt can render it."""
    with suppress(ProjectError):
        return rendered(str(written), variables, os.environ, target={"type": "duckdb"})
    return None


def _is_disabled(variables: Mapping[str, Any], *owners: _Table) -> bool:
    written = ((each.get("config") or {}).get("enabled", True) for each in owners)
    return any(str(_value(each, variables)).lower() == "false" for each in written)


def _seeds(dbt: Path, variables: Mapping[str, Any]) -> Iterator[str]:
    """Those that are surely enabled. The nearest setting wins, and the root project's over a package's own."""
    own = dbt_files.read_yaml(dbt / dbt_files.DBT_PROJECT)
    for package in dbt, *dbt_files.packages(dbt):
        settings, files = dbt_files.read_yaml(package / dbt_files.DBT_PROJECT), [*dbt_files.own_files(package)]
        listed = (dbt_files.read_yaml(each) for each in files if each.suffix in (".yml", ".yaml"))
        properties = {each["name"]: each.get("config") for document in listed for each in _named(document.get("seeds"))}
        for folder in (package / each for each in dbt_files.folders(settings, "seed")):
            for file in (each for each in files if each.suffix == ".csv" and each.is_relative_to(folder)):
                path = [settings.get("name"), *file.relative_to(folder).with_suffix("").parts]
                levels = [*_along(settings.get("seeds"), path), properties.get(file.stem) or {}]
                levels += _along(own.get("seeds"), path) if package != dbt else ()
                said = [each[key] for each in levels for key in ("+enabled", "enabled") if key in each]
                if not said or str(_value(said[-1], variables)).lower() == "true":
                    yield file.stem


def _along(settings: object, path: Sequence[object]) -> Iterator[_Table]:
    for name in (*path, None):
        if not isinstance(settings, dict):
            return
        yield settings
        settings = settings.get(name)


def _tables(file: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    sources = dbt_files.read_yaml(file).get("sources") if file.name != dbt_files.DBT_PROJECT else None
    for source in _named(sources):
        yield from ((source, table) for table in _named(source.get("tables")))


def _named(items: object) -> list[dict[str, Any]]:
    listed = items if isinstance(items, list) else []
    return [each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str)]


def _setting(name: str, *owners: dict[str, Any]) -> str:
    """dbt takes a setting beside the name, under `config`, or under the `meta` of either."""
    places = [place for owner in owners for place in (owner, owner.get("config") or {})]
    return next(
        (str(each[name]) for place in places for each in (place, place.get("meta") or {}) if each.get(name)), ""
    )


def _sample(root: Path, dbt: Path, name: str, source: dict[str, Any], table: dict[str, Any]) -> Path | None:
    """A file under `data/` that is named after the source, or else the one that dbt-duckdb reads."""
    found = [*root.glob(f"data/{name}/*"), *root.glob(f"data/{name}.*")]
    location = re.sub(r"^\w+\('([^']*)'.*", r"\1", _setting("external_location", table, source), flags=re.DOTALL)
    location = location.replace("{name}", table["name"]).replace("{identifier}", table.get("identifier", table["name"]))
    if location and "://" not in location:
        found += map(Path, glob.glob(location, root_dir=dbt))
    return next((file for each in sorted(found) if (file := dbt / each).is_file() and file.name[0] != "."), None)


def _loaded_at(columns: Mapping[str, str], source: _Table, table: _Table) -> str | None:
    written = _setting("loaded_at_field", table, source).lower()
    return next((name for name, kind in columns.items() if name.lower() == written and kind in TIME_TYPES), None)


def _from_sample(sample: Path, root: Path, encoding: str, types: Mapping[str, str]) -> SourceDraft | None:
    with suppress(InputError, UsageError):
        stated = {name.lower(): each for name, each in types.items() if each != UNKNOWN}
        return draft_table(sample.resolve(), root, encoding, stated)
    return None


def _from_yaml(name: str, source: _Table, table: _Table, types: Mapping[str, str]) -> SourceDraft:
    documented, loaded = _named(table.get("columns")), _setting("loaded_at_field", table, source)
    spelled = {each.lower(): each for each in types}
    loaded = spelled.get(loaded.lower(), loaded) if re.fullmatch(r"\w+", loaded) else ""
    types = ({**types} or {"id": UNKNOWN}) | ({loaded: UNKNOWN} if loaded and loaded not in types else {})
    own = column_names([*types], [])
    columns, questions = {own[each]: types[each] for each in own}, [roles.kind_question()]
    settings: dict[str, Any] = {"path": f"data/{name}/*", "columns": columns}
    if loaded:
        settings["available"] = {"column": own[loaded]}
    else:
        times = (each for each in columns if columns[each] in TIME_TYPES)
        answers = [
            Answer({"available": {"column": each}}, "wrong if it says when the thing happened") for each in times
        ]
        questions.append(roles.available_question([roles.RECEIPT, *answers]))
    unique = [each["name"] for each in documented if "unique" in (each.get("data_tests") or each.get("tests") or ())]
    keys: dict[tuple[str, ...], str] = {(own.get(each, each),): "dbt tests that it is unique" for each in unique}
    for each in (each for each in columns if names.says(each, names.IDENTIFIER)):
        keys.setdefault((each,), "only its name suggests it")
    questions.append(roles.key_question(keys, may_have_none=True))
    notes = [
        f"Put the rows of {source['name']}.{table['name']} at path. For a database, write url and query instead.",
        "Check that these are all of the table's columns, since a macro may look for one that dbt does not document.",
    ]
    headers = {column: header for header, column in own.items()}
    return SourceDraft(name, settings, questions, notes, settings["path"], [], headers)


def _type(written: str, adapter: str | None) -> str:
    """
    >>> _type("timestamp", None), _type("timestamp", "bigquery"), _type("numeric(9, 2)", None), _type("numeric", None)
    ('timestamp_ntz', 'timestamp', 'decimal(9,2)', '?')
    """
    written = written.replace(" ", "")
    if digits := re.fullmatch(r"(?:decimal|numeric|number)\((\d+)(,\d+)?\)", written):
        return f"decimal({digits[1]}{digits[2] or ',0'})"
    if written == "timestamp" and adapter in _ZONED_BY_DEFAULT:
        return "timestamp"
    return next((kind for pattern, kind in _TYPES.items() if re.fullmatch(pattern, written)), UNKNOWN)


def _warehouse_types(draft: SourceDraft, stated: Mapping[str, str], sample: Path | None) -> Iterator[tuple[str, str]]:
    """The columns that the draft cannot declare with their own type or name."""
    stored, lowered = dict[str, str](), {name.lower(): each for name, each in stated.items()}
    if sample and sample.suffix.lower() == ".parquet":
        with duck.connect() as db:
            stored = {name: kind for name, kind, *_ in duck.rows(db, f"DESCRIBE FROM {duck.parquet([sample])}")}
    for name, declared in draft.settings["columns"].items():
        header, plain = draft.headers.get(name, name), sql_type(declared) if declared != UNKNOWN else "VARCHAR"
        written = lowered.get(header.lower())
        kind = (_FINER.get(written) if written else stored.get(header)) or plain
        if kind != plain or is_reserved(header):
            yield header if is_reserved(header) else name, kind
