"""The assets and checks that Dagster has loaded, which the project's files may no longer agree with."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import dagster as dg
from pydantic import BaseModel

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ProjectError
from replay_pipeline.models.graph import Graph
from replay_pipeline.orchestration import internals, names
from replay_pipeline.wording import format_list

if TYPE_CHECKING:
    from replay_pipeline.orchestration.internals.load_context import DefinitionsLoadContext

Key = dg.AssetKey | dg.AssetCheckKey
_RELOAD = "reload the definitions, under Deployment in Dagster's UI"


class Step(BaseModel):
    """The path of each asset that an op has, and the asset's path and the name of each check."""

    assets: list[list[str]]
    checks: list[tuple[list[str], str]]

    @classmethod
    def of(cls, assets: dg.AssetsDefinition) -> Self:
        return cls(
            assets=[[*key.path] for key in sorted(assets.keys)],
            checks=sorted(([*key.asset_key.path], key.name) for key in assets.check_keys),
        )


class Outline(BaseModel):
    """`parts` is from `parts_of`, and `steps` is by the op's name."""

    parts: list[str]
    steps: dict[str, Step]


def parts_of(graph: Graph) -> list[str]:
    """The names of all assets, and of the checks that the user declares."""
    config = graph.config
    keys: list[Key] = [names.history_key(config, source) for source in config.sources]
    keys += [names.export_key(config, name) for name in config.settings.exports]
    for own, name in graph.placed():
        key = names.asset_key(own.config, name)
        keys += [key, *(dg.AssetCheckKey(key, check) for check in graph.check_names(name))]
    return sorted(key.to_user_string() for key in keys)


def record_outline(graph: Graph, assets: Sequence[dg.AssetsDefinition]) -> None:
    """In the code server. Dagster keeps it with each run that it plans."""
    if (context := _load_context()) and context.load_type.name == "INITIALIZATION":
        outline = Outline(parts=parts_of(graph), steps={each.op.name: Step.of(each) for each in assets})
        context.add_to_pending_reconstruction_metadata(_label(graph), outline.model_dump_json())


def recorded_outline(graph: Graph) -> Outline | None:
    """In a run's process, which builds the definitions anew."""
    if not (context := _load_context()) or context.load_type.name == "INITIALIZATION":
        return None
    recorded = context.reconstruction_metadata.get(_label(graph))
    return Outline.model_validate_json(recorded) if recorded else None


def require_loaded(
    context: dg.OpExecutionContext | dg.AssetExecutionContext, project: ProjectContext, loaded: Collection[str]
) -> None:
    """Fail a step that is to build what the project no longer has. Warn of any other difference."""
    parts = set(parts_of(project.graph()))
    removed, added = set(loaded) - parts, parts - set(loaded)
    selected: list[Key] = [*context.selected_asset_keys, *context.selected_asset_check_keys]
    if asked := removed.intersection(_names(selected)):
        raise ProjectError(
            f"This run asks for {format_list(sorted(asked))}, which the project no longer has.",
            f"This step did nothing. Please {_RELOAD}, and launch a new run.",
        )
    changes = {"added": added, "removed": removed}
    if listed := [f"{label} {format_list(sorted(each))}" for label, each in changes.items() if each]:
        project.warn(f"The project has changed since Dagster loaded it: {'; '.join(listed)}. To see that, {_RELOAD}.")


def _names(keys: Iterable[Key]) -> Iterator[str]:
    for key in keys:
        yield key.to_user_string()
        if isinstance(key, dg.AssetCheckKey):
            yield key.asset_key.to_user_string()


def _label(graph: Graph) -> str:
    return names.prefixed(graph.config, "replay_outline")


def _load_context() -> "DefinitionsLoadContext | None":
    if internals.unavailable("load_context"):
        return None
    from replay_pipeline.orchestration.internals.load_context import DefinitionsLoadContext

    return DefinitionsLoadContext.get()
