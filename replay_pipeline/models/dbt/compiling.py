"""Have dbt compile its project against a warehouse in which every source and stand-in is an empty table.

Macros ask that warehouse for the columns of upstream models, so those are built too, empty.
"""

import logging
import re
from collections.abc import Iterator, Mapping

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError, suggest
from replay_pipeline.models.dbt import copying, rewriting, watcher
from replay_pipeline.models.dbt.manifest import AssetNames, Manifest, Node
from replay_pipeline.models.dbt.program import Dbt, create_table, scratch_dbt
from replay_pipeline.models.dbt.refusals import Compilation, by_its_kind
from replay_pipeline.models.dbt.result import Built, DbtProject, Place, Reading, Warehouse
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.models.dbt.translation import Translation
from replay_pipeline.project.columns import is_reserved
from replay_pipeline.project.loading import PROJECT_FILE
from replay_pipeline.timeline.versions import empty

_log = logging.getLogger(__name__)
_JINJA_CLOCK = r"run_started_at|invocation_id|date(time)?\.(now|utcnow|today)\b"
_NARROW = re.compile(r"(?i)int(eger|[124])?|(small|tiny)int")
_Columns = Mapping[str, Mapping[str, str]]


def compile_project(setup: Setup, own: _Columns) -> DbtProject:
    """`own` has the project's own models, with any declared columns."""
    _log.info("Compiling %s with dbt", setup.settings.project)
    looked_up: list[Place] = []
    while True:
        with scratch_dbt(setup, copying.EMPTY_TABLES) as dbt:
            parsed = dbt.parse()
            ephemeral = [each for each in parsed.of_kind("model") if each.is_ephemeral]
            if files := [parsed.file(each) for each in ephemeral if each["name"] in own]:
                dbt.make_tables_of(files)
                parsed = dbt.parse()
            names = AssetNames(parsed, setup.config.sources, own, looked_up)
            warehouse = _warehouse(setup, parsed, names).model_copy(update={"ephemeral_files": files})
            manifest = _built(setup, dbt, parsed, names, warehouse, own)
            missing = [(node, (base, schema, name)) for node, base, schema, name in dbt.notes(watcher.MISSING)]
            places = [*looked_up, *(place for _, place in missing)]
            if AssetNames(parsed, setup.config.sources, own, places).sources != names.sources:
                looked_up = places
                continue
            timed = _timed(setup, parsed, manifest, names, warehouse, own) if dbt.notes(watcher.CLOCK) else set[str]()
            searching = {node for (node,) in dbt.notes(watcher.SEARCH)}
            compilation = Compilation(setup, manifest, names, dbt.build, timed, missing, searching, {*dbt.unbuilt})
            with dbt.attached(warehouse) as db:
                project = Translation(db, compilation, warehouse).project()
            project.replaceable += [each["name"] for each in ephemeral]
            variables = [name for (name,) in dbt.notes(watcher.VARIABLE) if name != copying.UNBUILT]
            project.reading = Reading(variables=variables, files=[file for (file,) in dbt.notes(watcher.FILE)])
            return project


def _warehouse(setup: Setup, parsed: Manifest, names: AssetNames) -> Warehouse:
    nodes = {name: parsed.nodes[each] for each, name in names.models.items()}
    given = [
        (names.places[relation], name)
        for relation, name in names.of_relation.items()
        if name not in nodes or name in names.stand_ins
    ]
    first = {each.id for each in names.behind.values()}
    return Warehouse(
        first=[name for name, node in nodes.items() if first.intersection(parsed.downstream([node.id]))]
        if first
        else [],
        databases=list(dict.fromkeys(relation[0] for relation in names.places)),
        given=given,
        selects=dict(_selects(setup, parsed, names)),
        copies=[
            (names.places[relation], names.of_relation[relation])
            for relation in names.behind
            if names.of_relation[relation] not in names.stand_ins
        ],
        built={
            name: Built(
                id=node.id, selector=node.selector, place=node.place, location=str(node.config.get("location") or "")
            )
            for name, node in nodes.items()
            if name not in names.stand_ins
        },
    )


def _selects(setup: Setup, parsed: Manifest, names: AssetNames) -> Iterator[tuple[str, str]]:
    """A declared integer has 64 bits. In a DuckDB warehouse it may have fewer, and SQL can tell."""
    sources, found = setup.config.sources, dict[str, dict[str, str]]()
    for node in parsed.of_kind("source") if setup.profile.adapter == "duckdb" else ():
        if name := names.sources.get(node.relation):
            for column, kind in sources[name].snapshot_columns.items():
                if kind == "BIGINT" and _NARROW.fullmatch(stated := node.column_types.get(column.lower(), "")):
                    found.setdefault(name, {})[column] = stated
    for name in found | setup.settings.types:
        if name not in sources:
            raise ProjectError(f"{PROJECT_FILE}: dbt.types.{name} is no source.", suggest(name, sources))
        yield (
            name,
            _select(name, sources[name].snapshot_columns, found.get(name, {}) | setup.settings.types.get(name, {})),
        )


def _select(source: str, columns: Mapping[str, str], types: Mapping[str, str]) -> str:
    """A name that no source's column may have, such as `_row`, is declared without its `_`."""
    values = {name: duck.name(name) for name in columns}
    with duck.connect() as db:
        for name, written in types.items():
            place, own = f"{PROJECT_FILE}: dbt.types.{source}.{name}", name.lstrip("_") if is_reserved(name) else name
            if own not in columns:
                raise ProjectError(f"{place} is no column of {source}.", suggest(name, columns))
            if not (kind := rewriting.type_name(db, written)):
                raise ProjectError(f"{place}: {written!r} is no type of DuckDB's.", 'Write one such as "INTEGER".')
            values[own] = f"{duck.name(own)}::{kind} AS {duck.name(name)}"
    return ", ".join(values.values())


def _built(
    setup: Setup, dbt: Dbt, parsed: Manifest, names: AssetNames, warehouse: Warehouse, own: _Columns
) -> Manifest:
    """It builds no model twice, since an incremental one might then find its table.

    A test that fails to compile would keep dbt from the models downstream, so it goes on without those.
    """
    columns = {**own, **{name: source.snapshot_columns for name, source in setup.config.sources.items()}}
    with dbt.attached(warehouse) as db:
        for place, name in warehouse.given:
            if columns[name]:
                create_table(db, place, f"SELECT {warehouse.selects.get(name, '*')} FROM ({empty(columns[name])})")
    dbt.unbuilt = parsed.downstream(
        each for each, name in names.models.items() if name in names.stand_ins and not own[name]
    )
    nodes = parsed.of_kind("model", "seed", "snapshot")
    left_out = [
        node.selector
        for node in nodes
        if not node.is_ephemeral and (names.models.get(node.id) not in warehouse.built or by_its_kind(node))
    ]
    manifest = parsed

    def make(*selected: str) -> None:
        nonlocal manifest
        ended = [each for each, status in dbt.build.statuses.items() if status != "skipped" and each in parsed.nodes]
        # A model that failed stays in, so that dbt skips what reads it.
        done = [node for each in ended if (node := parsed.nodes[each]).kind == "test" or each not in dbt.build.errors]
        dbt.make(selected, [*left_out, *(node.selector for node in done if node.kind != "operation")])
        manifest = dbt.manifest().after(manifest)

    def failed_tests() -> set[str]:
        return {node.id for node in parsed.of_kind("test") if node.id in dbt.build.errors}

    if first := [warehouse.built[name].selector for name in warehouse.first if name in warehouse.built]:
        make(*first)
        dbt.fill_copies(warehouse, warehouse.built)
    while True:
        before = failed_tests()
        make()
        if failed_tests() == before:
            return manifest


def _timed(
    setup: Setup, parsed: Manifest, now: Manifest, names: AssetNames, warehouse: Warehouse, own: _Columns
) -> set[str]:
    """The nodes that compile otherwise at another time, or might."""
    with scratch_dbt(setup, copying.EMPTY_TABLES, shifted=True) as dbt:
        dbt.make_tables_of(warehouse.ephemeral_files)
        then = _built(setup, dbt, parsed, names, warehouse, own)
    moved = {each for each, node in now.nodes.items() if _code(node) != _code(then.nodes.get(each))}
    return moved | {each.id for each in parsed.nodes.values() if any(map(_asks_the_clock, parsed.jinja_of(each)))}


def _code(node: Node | None) -> list[str]:
    return rewriting.words(node["compiled_code"] or "") if node else []


def _asks_the_clock(jinja: str) -> bool:
    """In a condition, which may well come out the same at two times.

    >>> _asks_the_clock("{% set d = run_started_at.day %}{{ 1 if d == 1 }}"), _asks_the_clock("{{ run_started_at }}")
    (True, False)
    """
    timed = _JINJA_CLOCK
    for tag in re.findall(r"(?s){[{%](.*?)[%}]}", re.sub(r"(?s){#.*?#}", "", jinja)):
        if re.search(rf"(?s)\b(el)?if\b(?:(?!\belse\b).)*({timed})", tag):
            return True
        if assigned := re.search(rf"(?s)\bset\s+(\w+)\s*=.*({timed})", tag):
            timed += rf"|\b{assigned[1]}\b"
    return False
