"""The partitioned assets and their checks, as Dagster's graph shows them."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath

import dagster as dg

from replay_pipeline.models.graph import KEY_CHECK, REPRODUCIBLE, Graph
from replay_pipeline.models.seeds import SeedModel
from replay_pipeline.orchestration import display, names
from replay_pipeline.project.keys import BASE
from replay_pipeline.project.loading import Config
from replay_pipeline.sql.column_lineage import Origin
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.wording import format_list

Lineage = dict[str, list[str]]
_ORIGINS_SHOWN = 12


def lineage(graph: Graph) -> Lineage:
    """Each asset's parents, from any partition, and another calendar's as CALENDAR.NAME. Children come after them.

    The only cycle that Dagster allows is an asset that reads its own past. A read that would close a longer cycle is
    drawn as that, since the asset does read its own past through the others.
    """
    parents = {name: graph.inputs(name) for name in graph.order}
    for name in graph.order:
        for earlier in (read.asset for read in graph.earlier(name) if not read.calendar):
            try:
                _ordered(parents | {name: [*parents[name], earlier]})
            except CycleError:
                earlier = name
            parents[name] = list(dict.fromkeys([*parents[name], earlier]))
    return {
        name: [*parents[name], *(str(read) for read in graph.earlier(name) if read.calendar)]
        for name in _ordered(parents)
    }


def asset_spec(
    graph: Graph, name: str, parents: list[str], partitions: dg.PartitionsDefinition, upstream: Sequence[dg.AssetKey]
) -> dg.AssetSpec:
    """A source depends on a partitioned `upstream` in place of its history, which needs every partition of that."""
    config, model = graph.config, graph.models.get(name)
    deps = [
        dg.AssetDep(names.asset_key(config, each), partition_mapping=_mapping(graph, name, each)) for each in parents
    ]
    if not model:
        mapping = None if config.calendar.name == BASE else _across(config, BASE)
        deps = [dg.AssetDep(key, partition_mapping=mapping) for key in upstream] or [
            dg.AssetDep(names.history_key(config, name))
        ]
    metadata: dict[str, object] = {}
    if columns := graph.columns.get(name):
        metadata |= column_metadata(graph, name, columns)
    if model:
        metadata |= {"file": model.file, "reads": ", ".join(map(str, graph.reads(name)))}
    return dg.AssetSpec(
        names.asset_key(config, name),
        deps=deps,
        description=_description(graph, name),
        metadata=metadata,
        group_name=config.name if config.calendar.name == BASE else names.prefixed(config, config.calendar.name),
        kinds={"duckdb", model.kind if model else "snapshot"},
        code_version=PurePosixPath(model.definition).stem[:12] if model else "snapshot",
        partitions_def=partitions,
        skippable=True,
    )


def _mapping(graph: Graph, name: str, parent: str) -> dg.PartitionMapping | None:
    if calendar := InputRef.parse(parent).calendar:
        return _across(graph.config, calendar)
    return None if parent in graph.inputs(name) else dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)


def _across(config: Config, calendar: str) -> dg.PartitionMapping:
    """It orders a backfill of both. Dagster can lay windows over each other only within one zone."""
    if config.calendars[calendar].zone != config.calendar.zone:
        return dg.AllPartitionMapping()
    return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)


def column_metadata(graph: Graph, name: str, columns: Mapping[str, str]) -> dict[str, object]:
    """Only Dagster+ draws column lineage, so each column's description says where it comes from too."""
    traced, written = graph.column_lineage(name), _column_descriptions(graph, name)
    origins = {column: traced[column] for column in columns if traced.get(column)}
    described = {column: _with_origins(written.get(column.lower()), origins.get(column, ())) for column in columns}
    metadata: dict[str, object] = {"dagster/column_schema": display.schema(columns, described)}
    if origins:
        deps = {column: _column_deps(graph, each) for column, each in origins.items()}
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(deps)
    return metadata


def check_specs(graph: Graph, name: str, partitions: dg.PartitionsDefinition) -> list[dg.AssetCheckSpec]:
    descriptions = {REPRODUCIBLE: "A rerun with today's history and code gives the rows that were published."}
    for check in graph.check_names(name):
        written = f"{test.description}\n\n".lstrip() if (test := graph.dbt_test(name, check)) else ""
        descriptions[check] = written + (
            display.escaped(f"No two rows have the same {', '.join(graph.key(name))}.")
            if check == KEY_CHECK
            else f"Any row found {'is a warning' if graph.is_warning(name, check) else 'stops publication'}.\n\n"
            + display.fenced(graph.checks[name][check].text, "sql")
        )
    key = names.asset_key(graph.config, name)
    return [
        dg.AssetCheckSpec(check, asset=key, description=description, partitions_def=partitions)
        for check, description in descriptions.items()
    ]


def _ordered(parents: Lineage) -> list[str]:
    others = {name: [parent for parent in each if parent != name] for name, each in parents.items()}
    return list(TopologicalSorter(others).static_order())


def _column_descriptions(graph: Graph, name: str) -> dict[str, str]:
    """As Markdown, by the column's name in lower case. The project file's take the place of dbt's."""
    settings = graph.config.sources.get(name) or graph.settings(name)
    own = {column: display.escaped(text) for column, text in settings.descriptions.items()}
    return {column.lower(): text for each in (graph.about(name).columns, own) for column, text in each.items()}


def _with_origins(description: str | None, origins: Sequence[Origin]) -> str | None:
    listed = format_list([display.escaped(str(each)) for each in origins], most=_ORIGINS_SHOWN)
    return "\n\n".join(filter(None, [description, listed and f"*From* {listed}"])) or None


def _column_deps(graph: Graph, origins: Sequence[Origin]) -> list[dg.TableColumnDep]:
    """Dagster does not tell an asset's partitions apart here."""
    columns = dict.fromkeys(
        (str(each.read) if each.read.calendar else each.read.asset, each.column) for each in origins
    )
    return [dg.TableColumnDep(names.asset_key(graph.config, asset), column) for asset, column in columns]


def _description(graph: Graph, name: str) -> str:
    """dbt's descriptions are Markdown, and those in the project file are plain text."""
    if model := graph.models.get(name):
        own = display.escaped(graph.settings(name).description or "")
        written = own or graph.about(name).description or display.escaped(f"The model in {model.file}.")
        if name in graph.faults:
            return f"{written}\n\nIt is refused. {display.escaped(str(graph.faults[name]))}"
        return (
            written
            if isinstance(model, SeedModel)
            else f"{written}\n\n{display.fenced(model.text, model.suffix.lstrip('.'))}"
        )
    written = display.escaped(graph.config.sources[name].description or "") or graph.about(name).description
    return f"What was known of {display.escaped(name)} at each partition's cutoff.\n\n{written}".strip()
