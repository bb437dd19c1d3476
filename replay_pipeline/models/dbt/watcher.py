"""Loaded into dbt's process as `sitecustomize`. It notes what Jinja reads beside the project's files.

It can also show Jinja another time. It runs in dbt's environment, so it imports nothing of this package.
"""

import atexit
import json
import os
import re
import sys
import threading
from datetime import date, timedelta
from pathlib import Path
from typing import Any

NOTES, SHIFTED = "REPLAY_DBT_NOTES", "REPLAY_DBT_SHIFTED"
CLOCK, VARIABLE, MISSING, SEARCH, FILE = "clock", "variable", "missing", "search", "file"
# It moves the year, month, day, weekday and each part of the time.
_SHIFT = timedelta(days=9700, hours=7, minutes=17, seconds=23)
_PREFIXES = {"dbt_metadata_envs": "DBT_ENV_CUSTOM_ENV_*"}
_LOOKUPS = ("get_relation", "get_columns_in_relation")
_TABLES = re.compile(r"(?i)information_schema\W+(tables|schemata)|duckdb_tables|pg_tables|sqlite_master|show\s.*tables")
_notes: set[tuple[str, ...]] = set()
_thread = threading.local()


def _watch() -> None:
    from jinja2.runtime import Context
    from jinja2.sandbox import SandboxedEnvironment

    call, resolve = SandboxedEnvironment.call, Context.resolve_or_missing

    def calling(environment: Any, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        name, was_looking = getattr(function, "__name__", ""), getattr(_thread, "is_looking", False)
        given = [*arguments, *(each for key, each in named.items() if not key.startswith("_"))]
        if name == "env_var" and given:
            _notes.add((VARIABLE, str(named.get("var", given[0]))))
        _thread.is_looking = was_looking or name in _LOOKUPS
        try:
            result = call(environment, context, function, *arguments, **named)
        finally:
            _thread.is_looking = was_looking
        if not was_looking and name in (*_LOOKUPS, "execute", "list_relations_without_caching"):
            _note_lookup(context, name, result, arguments, named)
        return _seen(result) if isinstance(result, date) and name in ("now", "utcnow", "today") else result

    def resolving(context: Any, key: str) -> Any:
        value = resolve(context, key)
        if key in _PREFIXES:
            _notes.add((VARIABLE, _PREFIXES[key]))
        return _seen(value) if key in ("run_started_at", "invocation_id") else value

    setattr(SandboxedEnvironment, "call", calling)  # noqa: B010
    setattr(Context, "resolve_or_missing", resolving)  # noqa: B010


def _seen(value: Any) -> Any:
    _notes.add((CLOCK,))
    return value - _SHIFT if os.environ.get(SHIFTED) and isinstance(value, date) else value


def _note_lookup(context: Any, name: str, result: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    model = context.get("model")
    if not (context.get("execute") and isinstance(model, dict) and (node := model.get("unique_id"))):
        return
    parts = ("database", "schema", "identifier")
    if name == "get_relation" and not result:
        given = dict(zip(parts, arguments, strict=False)) | named
        _notes.add((MISSING, node, *(str(given.get(part)) for part in parts)))
    elif name == "get_columns_in_relation" and not result:
        relation = named.get("relation") or arguments[0]
        _notes.add((MISSING, node, *(str(getattr(relation, part, None)) for part in parts)))
    elif name not in _LOOKUPS and (name != "execute" or _TABLES.search(str(named.get("sql") or arguments[0]))):
        _notes.add((SEARCH, node))


def _write(file: str) -> None:
    """With the files by which an upgrade of dbt shows: its packages' records, and its own macros."""
    for folder in map(Path, filter(None, sys.path)):
        for pattern in "dbt*.dist-info/RECORD", "duckdb*.dist-info/RECORD", "dbt/include/**/*.sql":
            _notes.update((FILE, str(each)) for each in folder.glob(pattern))
    with open(file, "a") as notes:
        notes.writelines(f"{json.dumps(each)}\n" for each in _notes)


if __name__ == "sitecustomize":
    from importlib.util import find_spec

    if find_spec("jinja2") and find_spec("dbt"):
        _watch()
        atexit.register(_write, os.environ[NOTES])
