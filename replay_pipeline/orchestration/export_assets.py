"""The exports as assets. They are one step, so that one which fails stops no other."""

from collections.abc import Iterator, Sequence

import dagster as dg

from replay_pipeline.api import commands
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.exports import Exported, exported_models, failures
from replay_pipeline.exports.backlog import Backlog, backlog
from replay_pipeline.models.graph import Graph
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.export_pages import UP_TO_DATE, export_page, page_after
from replay_pipeline.orchestration.op_environment import IncompleteBuild, OpEnvironment
from replay_pipeline.orchestration.pages import Page
from replay_pipeline.orchestration.reporting import Context, Reporter
from replay_pipeline.project.loading import Config

OP = "exports"


def export_assets(graph: Graph, env: OpEnvironment) -> list[dg.AssetsDefinition]:
    config = graph.config
    specs = [
        dg.AssetSpec(
            names.export_key(config, name),
            deps=[names.asset_key(config, model) for model in exported_models(graph, name)],
            description="A copy of every published partition of these models. Only what changed is written.",
            group_name=config.name,
            kinds={"export"},
            skippable=True,
        )
        for name in config.settings.exports
    ]
    if not specs:
        return []

    description = "The destination holds the newest version of every published partition."
    checks = [dg.AssetCheckSpec(UP_TO_DATE, asset=spec.key, description=description) for spec in specs]

    @dg.multi_asset(name=names.op_name(config, OP), specs=specs, check_specs=checks, can_subset=True)
    def export(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
        selected = sorted(key.path[-1] for key in context.selected_asset_keys)
        with env.open_project(context) as project, project.sharing_store() as store:
            results, pages = _exported(env, project, selected)
            if only_checked := {key.asset_key.path[-1] for key in context.selected_asset_check_keys} - {*selected}:
                lacking = backlog(now := project.graph(), store, now.assets)
                pages += [export_page(now, store, name, lacking) for name in only_checked]
            for page in pages:
                if (item := page.materialization) and page.asset in context.selected_asset_keys:
                    version, metadata = dg.DataVersion(item.facts["digest"]), item.facts | item.details
                    yield dg.MaterializeResult(asset_key=page.asset, metadata=metadata, data_version=version)
                page.materialization = None
                Reporter(context, config).show([page])
        require_exported(results)

    return [export]


def update_exports(context: Context, env: OpEnvironment, project: ProjectContext, exports: list[str]) -> list[Exported]:
    """From within another step than the exports' own."""
    results, pages = _exported(env, project, exports)
    for page in pages:
        Reporter(context, project.config).show([page])
    for message in failures(results):
        context.log.error(message)
    return results


def _exported(env: OpEnvironment, project: ProjectContext, exports: list[str]) -> tuple[list[Exported], list[Page]]:
    if not exports:
        return [], []
    env.on_exported(results := commands.export(project, exports))
    graph, store = project.graph(), project.view()
    lacking = backlog(graph, store, graph.assets) if failures(results) else Backlog()
    return results, [page_after(graph, store, name, results, lacking) for name in exports]


def planned_exports(context: dg.AssetExecutionContext, config: Config) -> list[str]:
    """Those that a later step of this run is to update."""
    if not context.job_def.graph.has_node_named(names.op_name(config, OP)):
        return []
    chosen = context.run.asset_selection
    return [name for name in config.settings.exports if not chosen or names.export_key(config, name) in chosen]


def require_exported(results: Sequence[Exported]) -> None:
    if messages := failures(results):
        raise IncompleteBuild("\n".join(messages), allow_retries=any(each.exit_status == 3 for each in results))
