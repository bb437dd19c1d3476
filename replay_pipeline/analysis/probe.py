"""Build models under other clocks, host zones, hash seeds and row orders, and see which of these they depend on.

Each variation differs from the first build in one thing. The clock is frozen in all of them, so that a model which
reads it is not mistaken for a random one.
"""

import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from replay_pipeline import clock, duck
from replay_pipeline.analysis import clocks, probe_worker
from replay_pipeline.analysis.probe_worker import ProbeJob, Results
from replay_pipeline.compute.checks import SAMPLE_ROWS
from replay_pipeline.compute.fresh_process import python_command
from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.sandbox import Rows
from replay_pipeline.errors import BuildError, ReplayError, UsageError
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.backfill import backfill
from replay_pipeline.runs.differences import compare
from replay_pipeline.store import Store
from replay_pipeline.store.files import Overlay
from replay_pipeline.store.mirror import mirror
from replay_pipeline.store.s3 import S3Files
from replay_pipeline.timeline.tenants import tenant_filter
from replay_pipeline.wording import format_list

Factor = Literal["chance", "clock", "host_zone", "hash_seed", "row_order", "build_order"]
_REMEDIES: dict[Factor, str] = {
    "chance": "Seed every generator with run.seed, and read nothing but the model's inputs.",
    "clock": "Take the time from run.as_of or run.partition_date, and bucket by event time or by receipt.",
    "host_zone": "Name the zone in each conversion; run.as_of.tz is the project's.",
    "hash_seed": "Sort a set before iterating over it, and use hashlib in place of hash().",
    "row_order": "Sort by columns that break every tie before taking a first, a last or a limit.",
    "build_order": "Keep no state between calls: make generators and caches inside the function.",
}


@dataclass
class Finding:
    """What a probe found about one model or command. `sample` holds rows that differ."""

    asset: str
    status: Literal["stable", "unstable", "failed", "unknown"] = "stable"
    depends_on: list[Factor] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    explanation: list[str] = field(default_factory=list)
    sample: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Variation:
    factor: Factor
    label: str
    shift: timedelta = timedelta()
    zone: str = "UTC"
    seed: int = 0
    shuffle: int | None = None


def _variations(now: datetime, first: Partition) -> list[_Variation]:
    earlier = min(first.start, now) - timedelta(days=400) - now
    return [
        _Variation("chance", "nothing changed"),
        *(_Variation("clock", f"the clock at {name}", shift) for name, shift in reversed(clocks.SHIFTS.items())),
        _Variation("clock", "the clock before the first partition", timedelta(days=earlier.days)),
        # These are 25 hours apart, so one of them is always on another day than UTC.
        *(
            _Variation("host_zone", f"the host in {zone}", zone=zone)
            for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago")
        ),
        *(_Variation("hash_seed", f"PYTHONHASHSEED={seed}", seed=seed) for seed in (1, 2, 3, 4)),
        _Variation("row_order", "its input rows reversed", shuffle=0),
        _Variation("row_order", "its input rows shuffled", shuffle=1),
        _Variation("build_order", "the partitions built once before, backwards"),
    ]


def probe(
    graph: Graph,
    store: Store,
    partitions: Sequence[Partition],
    models: list[str],
    tenants: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> list[Finding]:
    """`store` must be a scratch store: what the models read of earlier partitions is published into it."""
    assert isinstance(store.files, Overlay)
    graph.prepare()
    if not partitions or not models:
        raise UsageError("There is no model or no closed partition to probe.", "Widen the range, or add a model.")
    for source in graph.sources_of(models):
        if not store.history(source).live:
            raise UsageError(
                f"{source} has no delivery, and a probe of empty input proves nothing.", "Run `replay ingest`."
            )
    if any(map(graph.earlier, graph.with_ancestors(models))):
        backfill(graph, store, partitions, models, RunOptions(allow_gaps=True))
    if isinstance(store.files.below, S3Files):
        mirror(store.files.below, store.files.scratch)
    now = clock.now().replace(microsecond=0)
    variations = _variations(now, partitions[0])
    with tempfile.TemporaryDirectory(prefix="replay-") as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        first = ProbeJob(
            graph.config.root, store.files.scratch, Path(folder, "first"), list(partitions), models, now, None, None
        )
        expected, whole_clock = _run(first, variations[0])
        jobs = [
            replace(
                first,
                folder=Path(folder, str(number)),
                now=now + each.shift,
                shuffle=each.shuffle,
                expected=expected,
                twice=each.factor == "build_order",
            )
            for number, each in enumerate(variations)
        ]
        findings = {model: _first_finding(model, expected) for model in models}
        for done, (variation, job, (results, _)) in enumerate(
            zip(variations, jobs, pool.map(_run, jobs, variations), strict=True)
        ):
            for finding in findings.values():
                _judge(graph, finding, variation, first, job, results, tenants)
            if progress:
                progress(done + 1, len(jobs))
    for finding in findings.values():
        if unstable := [name for name in graph.inputs(finding.asset) if name in findings and findings[name].depends_on]:
            finding.explanation += [f"It reads {format_list(unstable)}; fix that first."] if finding.depends_on else []
        if not whole_clock and graph.models[finding.asset].kind == "python":
            finding.explanation.append(
                f"Only Python's clock was moved, not that of SQLite or NumPy. {clocks.GET_FAKETIME}"
            )
    return list(findings.values())


def _run(job: ProbeJob, variation: _Variation) -> tuple[Results, bool]:
    job.folder.mkdir()
    (job.folder / "job").write_bytes(pickle.dumps(job))
    command = [*python_command(probe_worker.__name__), str(job.folder)]
    command, environment = (
        clocks.with_fake_clock(job.now, command) if clocks.has_faketime() else (command, dict(os.environ))
    )
    environment |= {"TZ": variation.zone, "PYTHONHASHSEED": str(variation.seed)}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        raise BuildError(f"The probe's process with {variation.label} died: {''.join(last) or done.returncode}.")
    results: tuple[Results, bool] = pickle.loads((job.folder / "results").read_bytes())
    return results


def _first_finding(model: str, expected: Results) -> Finding:
    errors = {key: error for (name, key), error in expected.items() if name == model and isinstance(error, ReplayError)}
    if not errors:
        return Finding(model)
    return Finding(model, "failed", [], list(errors), [f"It cannot be built: {next(iter(errors.values()))}"])


def _judge(
    graph: Graph,
    finding: Finding,
    variation: _Variation,
    first: ProbeJob,
    job: ProbeJob,
    results: Results,
    tenants: Sequence[str],
) -> None:
    """Add a variation's result to a finding. A random model differs in every variation, which hides other factors."""
    model, expected = finding.asset, job.expected or {}
    built = [each.key for each in job.partitions if isinstance(expected[model, each.key], str)]
    differing = [key for key in built if results[model, key] != expected[model, key]]
    if not differing or "chance" in finding.depends_on:
        return
    key, sample = differing[0], []
    if isinstance(error := results[model, key], ReplayError):
        detail = f"it fails for {key}: {error}"
    else:
        old, new = (pickle.loads(each.rows_file(model, key).read_bytes()) for each in (first, job))
        with duck.connect() as db:
            if variation.factor == "row_order" and _only_rounding(db, old, new):
                note = "Row order moves only the last digits of its floats. That is harmless: the order is fixed."
                finding.explanation += [note] if note not in finding.explanation else []
                return
            found = compare(db, old, new, graph.key(model))
            detail, sample = f"{key} has {found.summary}", _sample(db, graph, model, found.table, tenants)
            if clocks.buckets_moved(_lines(db, old.table), _lines(db, new.table), variation.shift):
                detail += " Its time buckets moved with the clock."
    finding.status = "unstable"
    finding.partitions = sorted({*finding.partitions, *differing})
    finding.sample = finding.sample or sample
    if variation.factor not in finding.depends_on:
        finding.depends_on.append(variation.factor)
        finding.explanation.append(f"With {variation.label}, {detail} {_REMEDIES[variation.factor]}")


def _sample(db: duck.Connection, graph: Graph, model: str, table: pa.Table, tenants: Sequence[str]) -> list[str]:
    """Sample rows for these tenants, or none if the model's rows cannot be filtered by tenant."""
    try:
        return _lines(db, table, tenant_filter(graph.config, model, table.column_names, tenants), SAMPLE_ROWS)
    except UsageError:
        return []


def _lines(db: duck.Connection, table: pa.Table, where: str = "true", limit: int = 100_000) -> list[str]:
    with duck.registered(db, {"_rows": table}):
        query = f"SELECT to_json(_rows)::VARCHAR FROM _rows WHERE {where} LIMIT {limit}"
        return [line for (line,) in duck.rows(db, query)]


def _only_rounding(db: duck.Connection, old: Rows, new: Rows) -> bool:
    floats = [name for name, kind in old.columns.items() if kind in ("DOUBLE", "FLOAT")]
    others = [name for name in old.columns if name not in floats]
    if old.columns != new.columns or len(old.table) != len(new.table):
        return False
    with duck.registered(db, {"_old": old.table, "_new": new.table}):
        before, after = (
            db.sql(f"FROM {side} ORDER BY {duck.names(others + floats)}").to_arrow_table() for side in ("_old", "_new")
        )
    pairs = ((before[name].to_numpy(), after[name].to_numpy()) for name in floats)
    return bool(before.select(others).equals(after.select(others))) and all(
        np.allclose(one, other, rtol=1e-10, atol=1e-12, equal_nan=True) for one, other in pairs
    )
