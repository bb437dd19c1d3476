"""What was known: a snapshot, a query over snapshots or over what is published, and a row's versions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from replay_pipeline import duck, warehouse
from replay_pipeline.analysis.read_scope import ReadScope
from replay_pipeline.compute.recipes import Snapshot
from replay_pipeline.errors import BuildError, UsageError, suggest
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.model import resolve
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.columns import is_reserved
from replay_pipeline.project.keys import unqualified
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.audit.versions import checked
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.sql.conditions import equals
from replay_pipeline.sql.guard import Select
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.macros import Library
from replay_pipeline.sql.sandbox import Parameters, Sandbox, parameters
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import DATABASE, Delivery, Poll, Refusal
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import open_refusals
from replay_pipeline.timeline.tenants import tenant_filter
from replay_pipeline.timeline.versions import INSTANT

_QUERY = "the query"
DELIVERY_COLUMNS = {
    "delivery": "BIGINT",
    "file": "VARCHAR",
    "status": "VARCHAR",
    "time": INSTANT,
    "received_at": INSTANT,
    "rows": "BIGINT",
    "added": "BIGINT",
    "backdated": "VARCHAR[]",
    **dict.fromkeys(("sha256", "commit", "problem"), "VARCHAR"),
}


def asof(scope: ReadScope, source: str) -> pa.Table:
    versions, cutoff = scope.source(source)[1], scope.require_cutoff()
    with duck.connect() as db:
        return versions.snapshot(db, cutoff)


def history(scope: ReadScope, source: str, where: Mapping[str, object]) -> pa.Table:
    """Every version of each row of which any version matches."""
    commits, versions = scope.source(source)
    identity = duck.names(versions.identity)
    declared = [column for column in versions.columns if not is_reserved(column)]
    known = f"_available_at <= {duck.instant(scope.cutoff)}" if scope.cutoff else "true"
    paths = [{"_delivery": each.position, "_file": each.origin.path} for each in commits.deliveries]
    files = duck.tabulate(paths, {"_delivery": "BIGINT", "_file": "VARCHAR"})
    zone = scope.config.settings.zone_of(scope.config.sources[source]).key
    with duck.connect(zone) as db, duck.registered(db, {"files": files}):
        matches = " AND ".join(equals(db, versions.columns, *each) for each in where.items()) or "true"
        return db.sql(f"""
            WITH known AS (FROM ({versions.distinct()}) WHERE {known})
            SELECT {duck.names(declared)}, _retracted, _available_at, _received_at, _file, _delivery
            FROM known SEMI JOIN (FROM known WHERE {matches}) USING ({identity}) JOIN files USING (_delivery)
            ORDER BY {identity}, _available_at, {versions.ranking("ASC")}
        """).to_arrow_table()


def deliveries(config: Config, store: StoreView, source: str) -> Iterator[dict[str, Any]]:
    config.source(source)
    log = store.history(source)
    still_open = {refusal.position for refusal in open_refusals(config, source, log)}
    accepted = {delivery.position for delivery in log.deliveries}
    for commit in log.commits:
        if isinstance(commit, Poll):
            file = config.sources[source].path or DATABASE
            times = {"time": commit.time or commit.at, "received_at": commit.at}
            yield {"delivery": commit.position, "file": file, "status": "unchanged", "added": 0, **times}
        if isinstance(commit, Delivery) and commit.position in accepted:
            own = commit.model_dump(include={"rows", "added", "backdated"})
            own["status"] = "deferred" if commit.deferred else "stored"
        elif isinstance(commit, Refusal):
            own = {"status": "refused" if commit.position in still_open else "mended"}
            own["problem"] = problem_of(store.blobs, commit)
        else:
            continue
        own |= {"status": "revoked"} if commit.position in log.revoked else {}
        yield (
            commit.origin.model_dump()
            | own
            | {"delivery": commit.position, "file": commit.origin.path, "received_at": commit.at}
        )


def query(scope: ReadScope, sql: str) -> pa.Table:
    """Over the snapshots at a cutoff. For a partition, its published models can be read as well."""
    config, cutoff = scope.config, scope.require_cutoff()
    partition = scope.partition or Partition("", cutoff, cutoff, cutoff, cutoff.date())
    values = parameters(partition) if scope.partition else {"as_of": cutoff}
    models = [*scope.store.ledger(partition.key).latest().keys() - config.sources.keys()] if scope.partition else []
    with (
        open_evaluator(scope.workspace, [cutoff]) as evaluator,
        evaluator.partition(partition) as evaluation,
    ):
        db = evaluation.sandbox.db
        select, text = Library.of(db, config).parse(db, sql, _QUERY)
        if not config.calendar.business_days and Library.uses_holidays(text):
            raise UsageError(f"The calendar {config.calendar.name} has no holidays.", "Choose another with --calendar.")
        reads = _reads(select, [*config.sources, *models], "Models are read with --published or --partition.")
        sources, models = [each for each in reads if each in config.sources], [each for each in reads if each in models]
        pins = scope.pins(sources, models)
        tables = {
            name: evaluation.result(Snapshot.of(name, pin, cutoff)).table(select.wanted) for name, pin in pins.items()
        }
        for name, version in scope.published(reads).items() if models else ():
            if name in models:
                with duck.registered(db, {"_rows": evaluation.rows(checked(evaluation, name, version)).table}):
                    condition = tenant_filter(config, name, list(version.columns), scope.tenants)
                    tables[name] = db.sql(f"FROM _rows WHERE {condition}").to_arrow_table()
        return _run(evaluation.sandbox, select, tables, values)


def query_published(graph: Graph, store: StoreView, sql: str, tenants: Sequence[str]) -> pa.Table:
    with duck.connect(graph.config.calendar.zone.key, threads=1) as db:
        select, _ = graph.library.parse(db, sql, _QUERY, reproducible=False)
        known = {
            f"{schema}.{unqualified(model)}".removeprefix("main."): (schema, model)
            for model in graph.model_columns
            for schema in warehouse.schemas(model)
        }
        reads = [known[each] for each in _reads(select, [*known], "Sources are read with --at or --partition.")]
        versions = warehouse.published(store, [model for _, model in reads])
        for schema, model in reads:
            name, is_newest = unqualified(model), schema == warehouse.schemas(model)[1]
            shown = warehouse.newest(versions[model]) if is_newest else versions[model]
            view_sql = warehouse.view(store, model, shown, graph.columns.get(name))
            condition = tenant_filter(graph.config, name, db.sql(view_sql).columns, tenants)
            db.execute(f"CREATE SCHEMA IF NOT EXISTS {duck.name(schema)}")
            db.execute(f"CREATE VIEW {duck.name(schema)}.{duck.name(name)} AS FROM ({view_sql}) WHERE {condition}")
        with closing(Sandbox(db)) as sandbox:
            return _run(sandbox, select, {}, {})


def _reads(select: Select, assets: list[str], hint: str) -> list[str]:
    for table, place in select.reads.items():
        if table not in map(str.lower, assets):
            raise UsageError(f"{place}: there is no {table!r} to read here.", f"{suggest(table, assets)} {hint}")
    return [*map(str, resolve(select, assets))]


def _run(sandbox: Sandbox, select: Select, tables: Mapping[str, pa.Table], values: Parameters) -> pa.Table:
    for name in select.parameters - set(values):
        raise UsageError(
            f"${name} has no value here.", "It needs --partition KEY" + (" or --at." if name == "as_of" else ".")
        )
    try:
        return sandbox.run(select, {InputRef(name): table for name, table in tables.items()}, values, sort=False).table
    except BuildError as error:
        raise UsageError(f"{_QUERY}: {error.problem}", error.remedy) from None
