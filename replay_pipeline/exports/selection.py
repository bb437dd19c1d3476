"""Which models an export copies."""

from collections.abc import Iterable

from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.keys import qualified, unqualified
from replay_pipeline.project.loading import PROJECT_FILE


def exported_models(graph: Graph, export: str) -> list[str]:
    """A selector such as `+revenue` reaches sources too. As in the warehouse, those are left out.

    A model is exported from each calendar that it is on, and named as in the warehouse.
    """
    exports, setting = graph.config.settings.exports, f"{PROJECT_FILE}: exports.{export}.select"
    if export not in exports:
        raise UsageError(f"There is no export {export!r}.", suggest(export, exports))
    models = set[str]()
    for selector in exports[export].select:
        try:
            own = graph.models.keys() & graph.select([selector])
        except UsageError as error:
            raise ProjectError(f"{setting}: {error.problem}", error.remedy) from None
        if not own:
            raise ProjectError(
                f"{setting}: {selector!r} selects no model, and sources are not exported.",
                "Add a model that selects the source's rows, and export that.",
            )
        models |= own
    found = [qualified(own.config.calendar.name, name) for own, name in graph.placed() if name in models]
    tables: dict[str, str] = {}
    for model in found:
        if (other := tables.setdefault(table_name(model).lower(), model)) != model:
            problem = f"{other} and {model} would both be exported as {table_name(model)}."
            raise ProjectError(graph.config.located(("exports", export, "select"), problem), "Rename one.")
    return found


def table_name(model: str) -> str:
    return model.replace(".", "_")


def exports_of(graph: Graph, assets: Iterable[str]) -> list[str]:
    """The exports that building these assets may put out of date."""
    built, exports = graph.upstream(assets), graph.config.settings.exports
    return [name for name in exports if built.intersection(map(unqualified, exported_models(graph, name)))]
