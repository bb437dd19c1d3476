"""dbt's tests and contracts as queries that find the offending rows. They name tables as dbt does."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from replay_pipeline import duck
from replay_pipeline.models.dbt import rewriting
from replay_pipeline.models.dbt.manifest import Node
from replay_pipeline.models.dbt.program import table

_PLAIN = {"fail_calc": "count(*)", "error_if": "!=0", "warn_if": "!=0", "limit": "None"}


def of_test(test: Node) -> Iterator[tuple[str, bool, str]]:
    """For each check that a test makes: what it adds to the name, whether it only warns, and its SQL."""
    config, sql = test.config, test["compiled_code"]
    only_warns = str(config["severity"]).lower() == "warn"
    if _counts_rows(test):
        yield "", only_warns, rewriting.selected_from(sql)
        return
    limit = "" if config.get("limit") is None else f" LIMIT {config['limit']}"
    # The join gives one row where the test fails for finding none.
    failures = (
        f"WITH dbt_found AS ({rewriting.selected_from(sql)}{limit}) SELECT dbt_found.* FROM "
        f"(SELECT {config['fail_calc']} AS dbt_failures FROM dbt_found) LEFT JOIN dbt_found ON true WHERE dbt_failures"
    )
    if not only_warns:
        yield "", False, f"{failures} {config['error_if']}"
    if only_warns or config["warn_if"] != config["error_if"]:
        yield "" if only_warns else "_warning", True, f"{failures} {config['warn_if']}"


def unique_column(test: Node) -> str | None:
    """If all that it looks for is repeats in one."""
    about = test["test_metadata"] or {}
    is_plain = not (about.get("namespace") or test.config.get("where")) and _counts_rows(test)
    return test["column_name"] if is_plain and about.get("name") == "unique" else None


def of_contract(db: duck.Connection, model: Node, types: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each check's name and SQL. `types` are those of the model's SELECT, if they are known."""
    stated = {name: rewriting.type_name(db, kind) or kind for name, kind in model.column_types.items()}
    found = {name.lower(): kind.partition(" COLLATE ")[0] for name, kind in types.items()}
    broken = [
        {"column": name, "contract": stated.get(name), "model": found.get(name)}
        for name in (stated | found if found else ())
        if _family(stated.get(name)) != _family(found.get(name))
    ]
    if types:
        yield "contract", duck.values(broken, dict.fromkeys(("column", "contract", "model"), "VARCHAR"))
    if (types and broken) or model.config["materialized"] == "view":  # a view has no constraints
        return
    constraints = [each | {"columns": [name]} for name, own in model.columns.items() for each in own["constraints"]]
    seen: list[str] = []
    for constraint in (*constraints, *(model["constraints"] or ())):
        if sql := _offending(table(model.place), constraint):
            name = re.sub(
                r"\W", "_", "_".join(["contract", constraint["type"], *constraint["columns"]]), flags=re.ASCII
            )
            yield f"{name}_{seen.count(name) + 1}" if name in seen else name, sql
            seen.append(name)


def _family(kind: str | None) -> str | None:
    """dbt looks at no precision."""
    return kind and re.sub(r"^DECIMAL\(.*\)$", "DECIMAL", kind)


def _offending(own: str, constraint: Mapping[str, Any]) -> str | None:
    columns = [duck.name(each.strip('"')) for each in constraint["columns"]]
    is_null = " OR ".join(f"{each} IS NULL" for each in columns)
    twice = f"count(*) OVER (PARTITION BY {', '.join(columns)}) > 1"
    match constraint["type"]:
        case "not_null" if columns:
            return f"SELECT * FROM {own} WHERE {is_null}"
        case "unique" if columns:
            return f"SELECT * FROM {own} WHERE NOT ({is_null}) QUALIFY {twice}"
        case "primary_key" if columns:
            return f"SELECT * FROM {own} QUALIFY {twice} OR {is_null}"
        case "check" if constraint.get("expression"):
            return f"SELECT * FROM {own} WHERE NOT ({constraint['expression']}\n)"
        case "foreign_key" if columns:
            written = re.fullmatch(r"(?s)(.+?)\s*\((.*)\)\s*", constraint.get("expression") or "")
            other, keys = written.groups() if written else (constraint.get("to"), ", ".join(constraint["to_columns"]))
            pairs = zip(columns, keys.split(","), strict=False)
            same = " AND ".join(f"child.{mine} = parent.{theirs.strip()}" for mine, theirs in pairs)
            found = f"SELECT * FROM {own} AS child WHERE NOT ({is_null})"
            return other and f"{found} AND NOT EXISTS (SELECT 1 FROM {other} AS parent WHERE {same})"
    return None


def _counts_rows(test: Node) -> bool:
    return {name: str(test.config.get(name)).replace(" ", "") for name in _PLAIN} == _PLAIN
