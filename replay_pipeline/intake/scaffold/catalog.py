"""Draft a source from what a PostgreSQL or SQLite catalog says about a table or view."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from replay_pipeline import duck
from replay_pipeline.errors import InputError, UsageError, suggest
from replay_pipeline.intake.databases import postgres, sqlite
from replay_pipeline.intake.databases.querying import DatabaseError, Query
from replay_pipeline.intake.reading import read_input
from replay_pipeline.intake.reading.inference import column_names
from replay_pipeline.intake.scaffold import roles
from replay_pipeline.intake.scaffold.draft import SourceDraft, as_name, unquoted
from replay_pipeline.intake.scaffold.roles import Roles
from replay_pipeline.intake.scaffold.sample_files import UTC
from replay_pipeline.intake.scaffold.samples import TABLE
from replay_pipeline.project.sources import ReadSettings

if TYPE_CHECKING:
    import pyarrow as pa

_SAMPLED_ROWS = 10_000
_TIMES = ["date", "timestamp_ntz", "timestamp"]


@dataclass(frozen=True)
class _Dialect:
    """`tables` gives the schema, name and SQL of each, and whether its bare name finds it. `columns` gives the name,
    SQL and type of each column of the table {}, and whether it is in the primary key.

    A column gets the first of its `types` that holds the sampled values, or else text.
    """

    tables: str
    columns: str
    types: dict[str, list[str]]
    as_hex: str


_POSTGRES = _Dialect(
    """SELECT nspname, relname, format('%I.%I', nspname, relname) AS sql, pg_table_is_visible(pg_class.oid)::int
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'""",
    """SELECT attname, quote_ident(attname), CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
        ELSE format_type(atttypid, atttypmod) END, coalesce(attnum = ANY (conkey), false)::int
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
    WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
    {
        "smallint|integer|bigint": ["integer"],
        "real|double precision": ["float"],
        "numeric": ["decimal(38,9)", "decimal(38,20)"],
        "money": ["decimal(20,3)"],
        "boolean": ["boolean"],
        "date": ["date"],
        "timestamp.* without time zone": ["timestamp_ntz"],
        "timestamp.* with time zone": ["timestamp"],
    },
    "encode({0}, 'hex')",
)
# SQLite holds any value in any column, whatever its declared type.
_SQLITE = _Dialect(
    """SELECT 'main', name, printf('"%w"', name), 1 FROM sqlite_master WHERE type IN ('table', 'view')""",
    """SELECT name, printf('"%w"', name), type, min(pk, 1) FROM pragma_table_xinfo(
        (SELECT name FROM sqlite_master WHERE printf('"%w"', name) = {})) WHERE hidden <> 1""",
    {
        "bool.*": ["boolean", "integer"],
        "date": _TIMES,
        "datetime|timestamp.*": [*_TIMES[1:], "integer"],
        ".*(real|floa|doub).*": ["float"],
        ".*int.*|numeric|decimal": ["integer", "float"],
    },
    "iif({0} IS NULL, NULL, hex({0}))",
)
Fetch = Callable[[list[Query]], "list[pa.Table]"]


def draft_table(url: str, table: str) -> SourceDraft:
    """No error holds any part of the url."""
    try:
        if url.startswith(("postgresql://", "postgres://")):
            return _drafted(_POSTGRES, lambda each: postgres.fetch(url, each, UTC), table)
        if (file := sqlite_file(url)) is not None:
            return _drafted(_SQLITE, lambda each: sqlite.fetch(file, each), table)
        problem, remedy = "it is neither PostgreSQL nor SQLite.", "Begin its URL with postgresql:// or sqlite:///."
    except (DatabaseError, InputError) as error:
        problem, remedy = error.problem, re.sub("(?i)ingest again", "try again", error.remedy)
    raise UsageError(f"The database after --from: {problem}", f"No project was written. {remedy}")


def sqlite_file(url: str) -> Path | None:
    """The file that a URL names, from the working folder."""
    return Path(url.removeprefix("sqlite:///")).absolute() if url.startswith("sqlite:///") else None


def _rows(fetch: Fetch, sql: str) -> list[list[str]]:
    (found,) = fetch([Query(sql, lambda _: "text")])
    return [
        [each or "" for each in row] for row in zip(*(each.cast("string").to_pylist() for each in found), strict=True)
    ]


def _find(dialect: _Dialect, fetch: Fetch, wanted: str) -> tuple[str, str]:
    """A table's name and SQL. It is sought as it is written, with or without quotes, and then in any case."""
    spelled: dict[str, tuple[str, str]] = {}
    for schema, name, sql, is_visible in _rows(fetch, dialect.tables):
        for prefix in (f"{schema}.", f"{duck.name(schema)}.", *([""] if is_visible == "1" else [])):
            spelled |= {prefix + each: (name, sql) for each in (name, duck.name(name))}
    alike = {each for spelling, each in spelled.items() if spelling.lower() == wanted.lower()}
    if wanted in spelled or len(alike) == 1:
        return spelled.get(wanted) or alike.pop()
    known = [each for each in spelled if '"' not in each]
    raise DatabaseError(f"it has no table or view {wanted!r}.", suggest(wanted, known))


def _types(dialect: _Dialect, written: str) -> list[str]:
    if (digits := re.fullmatch(r"(?:numeric|decimal) ?\((\d+)(?:, ?(\d+))?\)", written)) and int(digits[1]) <= 38:
        exact = [f"decimal({digits[1]},{digits[2] or 0})"] if int(digits[2] or 0) <= int(digits[1]) else []
        return [*exact, *(["float"] if dialect is _SQLITE else []), "text"]
    found = next((types for pattern, types in dialect.types.items() if re.fullmatch(pattern, written)), [])
    return [*found, "text"]


def _drafted(dialect: _Dialect, fetch: Fetch, wanted: str) -> SourceDraft:
    name, table = _find(dialect, fetch, wanted)
    listed, notes = _rows(fetch, dialect.columns.format(duck.text(table))), list[str]()
    named = column_names([header for header, *_ in listed], notes)
    if not listed or len(named) < len(listed):
        raise DatabaseError(f"the columns of {table} cannot be told apart.", "Draft from a view that renames them.")
    primary = [named[header] for header, _, _, in_key in listed if in_key == "1"]
    values, terms, types = {}, [], {}
    for header, sql, written, _ in listed:
        if not written:  # only SQLite allows that
            filled = f"SELECT {sql} FROM {table} WHERE {sql} IS NOT NULL LIMIT {_SAMPLED_ROWS}"
            ((written,),) = _rows(fetch, f"SELECT max(typeof({sql})) FROM ({filled})")
        column = named[header]
        values[column], types[column] = sql, _types(dialect, written.lower())
        value = dialect.as_hex.format(sql) if written.lower() in ("bytea", "blob") else sql
        terms.append(sql if (value, column) == (sql, header) else f"{value} AS {duck.name(column)}")

    proven, listing = {"kind": "dump", "available": "receipt"}, ", ".join(values.values())
    counted = f"SELECT {listing}, count(*) AS copies FROM {table} GROUP BY {listing}"
    remedy = f"If some rows are equal, draft again from a view of: {counted}"
    with duck.shared() as db:
        columns = _sampled(db, fetch, f"SELECT {', '.join(terms)} FROM {table}", types, notes)
        found = Roles(db, columns, proven)
        keys = {key: evidence for key, evidence in found.keys(proven).items() if set(key).isdisjoint(found.gappy)}
        questions = [] if primary else [roles.key_question(keys, may_have_none=False, remedy=remedy)]
        if found.marks:
            questions.append(found.about_retracted())
    flags = found.flags(values)
    terms += [f"{value} AS {duck.name(flag)}" for flag, value in flags.items()]
    notes.append("Each ingest reads the whole table, and history begins with the first.")
    query, columns = f"SELECT {', '.join(terms)} FROM {table}", columns | dict.fromkeys(flags, "boolean")
    settings = {"url": "${DATABASE_URL}", "query": query, **proven, "key": primary, "columns": columns}
    return SourceDraft(unquoted(as_name(name, "data")), settings, questions, notes, table, [])


def _sampled(
    db: duck.Connection, fetch: Fetch, sql: str, types: dict[str, list[str]], notes: list[str]
) -> dict[str, str]:
    """Fill TABLE, and return the columns' types. Those that do not hold the sampled values are dropped from `types`."""
    while True:
        columns = {name: left[0] for name, left in types.items()}
        (rows,) = fetch([Query(f"{sql} LIMIT {_SAMPLED_ROWS}", columns.get)])
        try:
            with read_input(db, rows, "", ReadSettings(columns=columns), UTC):
                db.execute(f"CREATE OR REPLACE TEMP TABLE {TABLE} AS SELECT *, 0 AS _file FROM incoming")
            return columns
        except InputError as error:
            name = next((each for each in types if f"column {each!r}" in error.problem and types[each][1:]), None)
            if name is None:
                raise
            del types[name][0]
            if types[name] == ["text"]:
                notes.append(f"The column {name!r} is drafted as text: {error.problem}")
