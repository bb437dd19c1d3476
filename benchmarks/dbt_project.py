"""Billing as a dbt project, with tests, beside a plain loop over its SQL."""

import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

from harness import DIRECT, HERE, Bench, python
from invoicing import CHECKS, MARTS, STAGING
from timing import Contender, checkpoint, do, race, replay

DBT = HERE.parent / ".venv" / "dbt" / "bin" / "dbt"
KEYS = {
    "stg_accounts": "account_id",
    "stg_invoices": "invoice_id",
    "stg_lines": "line_id",
    "stg_payments": "payment_id",
    "fct_lines": "line_id",
    "fct_invoices": "invoice_id",
    "dim_accounts": "account_id",
}
TESTS = {
    "unique": "SELECT {key}, count(*) FROM {model} WHERE {key} IS NOT NULL GROUP BY 1 HAVING count(*) > 1",
    "not_null": "SELECT {key} FROM {model} WHERE {key} IS NULL",
}


def dbt(bench: Bench) -> None:
    plain, folder = bench.scratch / "plain", bench.scratch / "dbt"
    python(HERE, f"from invoicing import *; write(Path({str(plain)!r}), 365, 300)")
    do(plain, "ingest")
    shutil.copytree(plain, folder, ignore=shutil.ignore_patterns("models"))
    settings, checks = (plain / "replay.toml").read_text().removesuffix(CHECKS), ""
    for model, key in KEYS.items():
        checks += f"[models.{model}.checks]\n"
        checks += "".join(f'{name}_key = "{sql.format(model=model, key=key)}"\n' for name, sql in TESTS.items())
    (plain / "replay.toml").write_text(f"{settings}\n{checks}")
    (folder / "replay.toml").write_text(f'{settings}\n[dbt]\nproject = "in_dbt"\ncommand = "{DBT}"\nclock = "cutoff"\n')
    _write_project(folder / "in_dbt", [*tomllib.loads(settings)["sources"]])
    uncompared = checkpoint(folder)
    do(folder, "verify", "--dbt")
    loop = f"from invoicing import *; loop(Path({str(plain)!r}), START, with_checks=True)"
    race(
        f"Billing as a dbt project with {len(KEYS) * len(TESTS)} tests, once it is compiled",
        bench.rounds,
        Contender("a plain DuckDB loop", HERE, [sys.executable, "-c", loop]),
        Contender("replay backfill --direct", folder, replay(*DIRECT), checkpoint(folder)),
        Contender("the same, comparing with dbt first", folder, replay(*DIRECT), uncompared),
    )
    race(
        "replay check",
        bench.rounds,
        Contender("the same SQL without dbt", plain, replay("check")),
        Contender("with the compilation cached", folder, replay("check")),
    )


def _write_project(root: Path, sources: list[str]) -> None:
    (root / "models").mkdir(parents=True)
    (root / "dbt_project.yml").write_text("name: billing")
    calls = {name: f"source('raw', '{name}')" for name in sources} | {
        name: f"ref('{name}')" for name in STAGING | MARTS
    }
    for name, sql in (STAGING | MARTS).items():
        sql = re.sub(rf"(FROM|JOIN) ({'|'.join(calls)})\b", lambda read: f"{read[1]} {{{{ {calls[read[2]]} }}}}", sql)
        kind = "{{ config(materialized='table') }}" * (name in MARTS)
        (root / f"models/{name}.sql").write_text(kind + sql.replace("$partition_date", "current_date"))
    tested = [{"name": model, "columns": [{"name": key, "data_tests": [*TESTS]}]} for model, key in KEYS.items()]
    tables = [{"name": name} for name in sources]
    (root / "models/schema.yml").write_text(
        json.dumps({"sources": [{"name": "raw", "tables": tables}], "models": tested})
    )
