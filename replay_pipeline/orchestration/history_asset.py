"""The sources' histories: the unpartitioned assets that ingest."""

from collections.abc import Iterator, Mapping, Sequence

import dagster as dg

from replay_pipeline.api import commands
from replay_pipeline.errors import ReplayError
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.orchestration import dagster_tags, display, names
from replay_pipeline.orchestration.history_pages import CHECKS, history_page
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.reporting import Reporter

Upstream = Mapping[str, Sequence[dg.AssetKey]]


def history_assets(env: OpEnvironment, upstream: Upstream) -> list[dg.AssetsDefinition]:
    """A source with upstream assets has a step of its own, so that their failure stops no other source.

    The rest are one step. A backfill would otherwise launch a run for each source as soon as that is done.
    """
    steps: dict[str, list[str]] = {}
    for source in env.config.sources:
        steps.setdefault(f"history__{source}" if upstream.get(source) else "histories", []).append(source)
    return [_step(env, name, sources, upstream) for name, sources in steps.items()]


def _step(env: OpEnvironment, name: str, sources: list[str], upstream: Upstream) -> dg.AssetsDefinition:
    keys = {source: names.history_key(env.config, source) for source in sources}

    @dg.multi_asset(
        name=names.op_name(env.config, name),
        specs=[_spec(env, source, upstream.get(source, ())) for source in sources],
        check_specs=[
            dg.AssetCheckSpec(check, asset=key, description=text)
            for key in keys.values()
            for check, text in CHECKS.items()
        ],
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
        asked = {*context.selected_asset_keys, *(check.asset_key for check in context.selected_asset_check_keys)}
        with env.open_project(context) as project:
            results, errors = dict[str, list[Ingested]](), list[ReplayError]()
            for source in (each for each in sources if keys[each] in context.selected_asset_keys):
                try:
                    results[source] = commands.ingest(project, source)
                    env.on_ingested(results[source])
                except ReplayError as error:
                    errors.append(error)
            graph, store = project.graph(), project.view()
            pages = {
                source: history_page(context.instance, graph, store, source, results.get(source, ()))
                for source in sources
                if keys[source] in asked
            }
            for source, page in pages.items():
                if source in results and (item := page.materialization):
                    version = dg.DataVersion(item.tags[dagster_tags.DATA_VERSION])
                    yield dg.MaterializeResult(
                        asset_key=page.asset, metadata=item.facts | item.details, data_version=version
                    )
            for page in pages.values():
                page.materialization = None
                Reporter(context, project.config).show([page])
            for other in errors[1:]:
                project.warn(str(other))
            if errors:
                raise errors[0]

    return ingest


def _spec(env: OpEnvironment, source: str, upstream: Sequence[dg.AssetKey]) -> dg.AssetSpec:
    settings = env.config.sources[source]
    described = f"Every version of {source} that was ever delivered. Materializing it ingests what is new."
    return dg.AssetSpec(
        names.history_key(env.config, source),
        deps=upstream,
        description=display.escaped(f"{described}\n\n{settings.description or ''}".strip()),
        metadata={"kind": settings.kind, "read_from": settings.path or "a database"},
        group_name=env.config.name,
        kinds={"history", "parquet"},
        skippable=True,
    )
