"""A source's history: the unpartitioned asset that ingests."""

from collections.abc import Iterator, Sequence

import dagster as dg

from replay_pipeline.api import commands
from replay_pipeline.orchestration import dagster_tags, display, names
from replay_pipeline.orchestration.history_pages import CHECKS, history_page
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.reporting import Reporter


def history_asset(env: OpEnvironment, source: str, upstream: Sequence[dg.AssetKey]) -> dg.AssetsDefinition:
    key, settings = names.history_key(env.config, source), env.config.sources[source]
    described = f"Every version of {source} that was ever delivered. Materializing it ingests what is new."
    spec = dg.AssetSpec(
        key,
        deps=upstream,
        description=display.escaped(f"{described}\n\n{settings.description or ''}".strip()),
        metadata={"kind": settings.kind, "read_from": settings.path or "a database"},
        group_name=env.config.name,
        kinds={"history", "parquet"},
        skippable=True,
    )

    @dg.multi_asset(
        name=names.op_name(env.config, f"history__{source}"),
        specs=[spec],
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in CHECKS.items()],
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
        with env.open_project(context) as project:
            results = []
            if key in context.selected_asset_keys:
                results = commands.ingest(project, source)
                env.on_ingested(results)
            page = history_page(context.instance, project.graph(), project.view(), source, results)
            if key in context.selected_asset_keys and (item := page.materialization):
                version = dg.DataVersion(item.tags[dagster_tags.DATA_VERSION])
                yield dg.MaterializeResult(asset_key=key, metadata=item.facts | item.details, data_version=version)
            page.materialization = None
            Reporter(context, project.config).show([page])

    return ingest
