"""Recognize how a table marks the rows that are gone, once its columns are typed and its key is guessed."""

import re
from dataclasses import replace

from replay_pipeline import duck
from replay_pipeline.intake.reading import queries
from replay_pipeline.intake.scaffold.roles import GuessedRoles, operation_column
from replay_pipeline.intake.scaffold.samples import TABLE, Samples
from replay_pipeline.intake.scaffold.shapes import Shape

# The columns that say from when and until when a row was the known one, and SQL for the first moment after that.
VALIDITY = {("dbt_valid_from", "dbt_valid_to"): "{}", ("realtime_start", "realtime_end"): "(TRY_CAST({} AS DATE) + 1)"}


def refined(db: duck.Connection, shape: Shape, samples: Samples, roles: GuessedRoles) -> Shape | None:
    """The shape with one more step, if the table needs one."""
    columns, headers = samples.columns, samples.headers
    if roles.empty_parts:
        query = queries.replacing(
            {headers[each]: queries.filled(headers[each]) for each in roles.empty_parts}, shape.table
        )
        question = (
            f"Is an empty {' or '.join(roles.empty_parts)} a value of its own? A key cannot be empty, so the query "
        )
        return shape.then(query, f"{question}writes {queries.NONE} there.")
    if not roles.key or "retracted" in shape.roles:
        return None
    for (start, end), after in VALIDITY.items():
        if roles.available == start and end in columns:
            return _validity(shape, samples, roles, start, end, after)
    if flag := next(
        (name for name in columns if columns[name] == "boolean" and re.search("(^|_)deleted$", name)), None
    ):
        question = f"Does {flag} mark a deleted row? The draft retracts those."
        return replace(shape, questions=(*shape.questions, question), roles=shape.roles | {"retracted": flag})
    if operation := operation_column(db, samples):
        marked, source = f"lower({queries.name(headers[operation])}) IN ('d', 'delete')", operation
    elif source := next((name for name in columns if re.search("(^|_)deleted_(at|on)$", name)), ""):
        marked = f"{queries.name(headers[source])} IS NOT NULL"
    else:
        return None
    query = queries.select({"is_retracted": marked}, shape.table, star=True)
    if roles.available and not operation and _is_later(db, samples, source, roles.available):
        available, deleted = (queries.name(headers[each]) for each in (roles.available, source))
        query = query.replace("*", f"* REPLACE (greatest({available}, {deleted}) AS {available})", 1)
    kind = {"kind": "log"} if operation else {}
    return shape.then(
        query, f"Does {source} mark a deleted row? The draft retracts those.", retracted="is_retracted", **kind
    )


def _is_later(db: duck.Connection, samples: Samples, column: str, other: str) -> bool:
    query = f"FROM {TABLE} WHERE {duck.name(column)} > {duck.name(other)} LIMIT 1"
    return samples.columns[column] in ("date", "timestamp") and bool(duck.rows(db, query))


def _validity(shape: Shape, samples: Samples, roles: GuessedRoles, start: str, end: str, after: str) -> Shape:
    """A version counts from its start. Nobody knew its end then, so that is only used to retract the last one."""
    headers, table = samples.headers, shape.table
    values = {
        headers[name]: queries.name(headers[name])
        for name in samples.columns
        if not name.startswith(("dbt_", "realtime_"))
    }
    began, ended = queries.name(headers[start]), after.format(f"old.{queries.name(headers[end])}")
    deleted = (
        f"lower({queries.name(headers['dbt_is_deleted'])}::VARCHAR) = 'true'"
        if "dbt_is_deleted" in headers
        else "false"
    )
    key = {headers[name]: queries.name(headers[name]) for name in roles.key}
    began = began if after == "{}" else f"{began}::DATE"
    same = " AND ".join([*(f"new.{name} = old.{name}" for name in key.values()), f"new.{began} = {ended}"])
    query = "\n".join(
        [
            queries.select(values | {"known_from": began, "is_retracted": deleted}, table),
            "UNION ALL BY NAME",
            queries.select(key | {"known_from": ended, "is_retracted": "true"}, f"{table} AS old"),
            f"WHERE old.{queries.name(headers[end])}::VARCHAR NOT LIKE '9999%' AND {ended} IS NOT NULL\n    "
            f"AND NOT EXISTS (FROM {table} AS new WHERE {same})",
        ]
    )
    question = (
        f"Do {start} and {end} say when each version was the known one? The query retracts a row whose last version "
        f"has ended, and leaves out {end}, which would tell a partition about the future."
    )
    return shape.then(query, question, available="known_from", retracted="is_retracted", kind="log", key=roles.key)
