"""Small files that are read together end as they would have one by one."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replay_pipeline.intake.committing import Committer
from replay_pipeline_tests.intake.helpers import BY_NAME, stock
from replay_pipeline_tests.support import Folder, tuples

BY_COLUMN = '{ column = "seen" }'


def write(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), file)
    elif file.suffix == ".jsonl":
        file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        file.write_text("\n".join(["id,amount,seen", "", *(",".join(row.values()) for row in rows)]))


@pytest.mark.parametrize(
    ("kind", "available", "suffix", "flaw"),
    [
        ("log", BY_COLUMN, "csv", None),
        ("log", BY_NAME, "parquet", None),
        ("dump", BY_NAME, "jsonl", None),
        ("dump", BY_COLUMN, "csv", None),
        ("log", BY_COLUMN, "csv", {"amount": "x"}),
        ("log", BY_COLUMN, "csv", {"id": "1", "seen": "2026-01-01", "amount": "9"}),
        ("dump", BY_NAME, "parquet", {"id": ""}),
        ("dump", BY_COLUMN, "jsonl", {"seen": "2026-01-01"}),
    ],
)
def test_together_as_alone(tmp_path, monkeypatch, kind, available, suffix, flaw):
    chance, outcomes, batches, commit_small = random.Random(1), [], [], Committer.commit_small
    monkeypatch.setattr(Committer, "commit_small", lambda *given: batches.append(commit_small(*given)) or batches[-1])
    files = {
        f"data/2026-01-0{day}.{suffix}": [
            {"id": key, "amount": str(chance.randint(1, 2)), "seen": f"2026-01-0{day}"} for key in "123"[: 2 + day % 2]
        ]
        for day in range(1, 5)
    }
    files[f"data/2026-01-03.{suffix}"][1] |= flaw or {}
    for way in ("together", "alone"):
        folder = stock(Folder(tmp_path / way), kind=kind, available=available, columns='seen = "date"', path="data/*")
        for name, rows in files.items():
            write(folder.root / name, rows)
        given = [[]] if way == "together" else [[folder.root / name] for name in files]
        results = [result for paths in given for result in folder.api.ingest("stock", paths)]
        history = folder.api.store().history("stock")
        entries = [
            (each.position, each.origin, each.rows, each.added, each.earliest, each.reading)
            for each in history.deliveries
        ]
        outcomes.append((results, entries, tuples(folder.api.history("stock").drop_columns("_received_at"))))
    assert outcomes[0] == outcomes[1]
    assert len(batches[0]) == (0 if flaw else 4)
