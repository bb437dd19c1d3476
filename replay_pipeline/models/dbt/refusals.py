"""Why a node of a dbt project cannot be replayed, and what no comparison can check."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from replay_pipeline import duck
from replay_pipeline.models.dbt import rewriting
from replay_pipeline.models.dbt.copying import MATERIALIZATIONS
from replay_pipeline.models.dbt.manifest import AssetNames, Manifest, Node, folded
from replay_pipeline.models.dbt.program import Build
from replay_pipeline.models.dbt.result import Place, Refusal, stand_in_remedy
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.project.loading import PROJECT_FILE
from replay_pipeline.wording import format_list

_IN_SQL = 'Give it a fixed date, as through vars under [dbt]. Or write current_date in the SQL, with clock = "cutoff".'
_CHANGING = re.compile(r"(?i)\b(delete\s+from|update\s+\S|merge\s+into|truncate\s)")
_NAIVE = re.compile(r"(?i)(timestamp|datetime)(\(\d\))?(_ntz| without time zone)?")


def by_its_kind(node: Node) -> str | None:
    materialized = node.config.get("materialized")
    if node.kind == "snapshot":
        return "a snapshot holds what earlier runs of dbt saw, which nothing can compute again."
    if node.kind != "model" or node.is_ephemeral:
        return None
    if node["language"] == "python":
        return "it is one of dbt's Python models."
    if materialized not in MATERIALIZATIONS:
        return f"the materialization {materialized} may do more than run its SELECT."
    if materialized == "incremental" and node.config.get("incremental_strategy") == "microbatch":
        return "dbt cuts a microbatch model into batches by the clock."
    return None


def excluding(name: str, condition: str) -> str:
    return f'If {condition}, add "{name}" to exclude under [dbt].'


@dataclass(frozen=True)
class Compilation:
    """What came of compiling. Each set has nodes' ids.

    The Jinja of the `timed` read the clock, that of the `searching` listed tables, and `missing` has the tables that a
    node looked up and did not find. The `unbuilt` have no table, since they read a stand-in whose columns are unknown.
    """

    setup: Setup
    manifest: Manifest
    names: AssetNames
    build: Build
    timed: set[str]
    missing: list[tuple[str, Place]]
    searching: set[str]
    unbuilt: set[str]

    def file(self, node: Node) -> str:
        return os.path.normpath(os.path.join(self.setup.settings.project, self.manifest.file(node)))

    def reads(self, node: Node) -> list[str]:
        found = (self.names.of_relation.get(each.relation) for each in self.manifest.inputs(node))
        return list(dict.fromkeys(filter(None, found)))

    def stand_in(self, node: Node) -> str:
        name = node["name"] if node.is_ephemeral else self.names.models.get(node.id)
        remedy = stand_in_remedy(name, self.reads(node)) if name else ""
        if node.kind == "snapshot":
            remedy += f" If you have the table that dbt kept, declare it as [sources.{self.names.to_declare(node)}]."
        return remedy

    def refusals(self, db: duck.Connection, node: Node, unusable: Collection[str]) -> Iterator[Refusal]:
        build, stand_in = self.build, self.stand_in(node)
        if problem := by_its_kind(node):
            yield problem, stand_in
        for each in self.manifest.inputs(node):
            if (name := self.names.of_relation.get(each.relation)) in unusable:
                yield f"it reads {name}, which is refused.", ""
            elif not name:
                problem = f"it reads the source table {each['source_name']}.{each['name']}, which has no history here."
                yield problem, f"Declare it as [sources.{self.names.to_declare(each)}] in {PROJECT_FILE}."
        parts = self._parts(node)
        queries = [query for each in parts for query in build.queries.get(each, ()) if node.kind != "seed"]
        for part in (self.manifest.nodes[each] for each in reversed(parts) if node.kind != "seed"):
            if any(rewriting.reads_rows(db, query) for query in build.queries.get(part.id, ())):
                own = "it" if part.id == node.id else f"the ephemeral model {part['name']}"
                yield (
                    f"a macro reads rows while dbt compiles {own}, as run_query and get_column_values do.",
                    self.stand_in(part),
                )
        if unknown := list(self._unknown_columns(node)):
            problem = f"a macro asks for columns that depend on those of a stand-in: {', '.join(unknown)}."
            yield (
                problem,
                f"Declare them in {PROJECT_FILE}, under {', '.join(f'[models.{each}.columns]' for each in unknown)}.",
            )
        for failed in filter(build.errors.__contains__, parts):
            yield (
                build.errors[failed],
                f"Correct it, or the columns that {PROJECT_FILE} declares for its sources. {stand_in}",
            )
        if node.id in self.timed or any(rewriting.reads_the_clock(db, query) for query in queries):
            yield (
                "its Jinja reads the clock or the run's id, so each day would get today's value.",
                f"{_IN_SQL} {stand_in}",
            )
        yield from self._of_hooks(db, node)
        if node.kind != "seed" and not node["compiled_code"]:
            yield "dbt did not compile it, since something upstream failed.", "Run `dbt build` to see what."

    def unchecked(self, nodes: Collection[Node]) -> Iterator[str]:
        """What these nodes depend on that the comparison has no better knowledge of than this package."""
        setup, tables = self.setup, dict[str, list[str]]()
        if setup.profile.name and not (setup.profile.adapter or setup.settings.as_duckdb):
            yield (
                f"dbt's profile {setup.profile.name} was not found, so the SQL is taken to be DuckDB's. Set "
                "DBT_PROFILES_DIR, or as_duckdb = true under [dbt]."
            )
        for node in nodes:
            own = {*self._parts(node)}
            for place in (
                place for each, place in self.missing if each in own and folded(place) not in self.names.places
            ):
                if not setup.excludes(name := ".".join(place[1:]), "."):
                    tables.setdefault(name, []).append(node["name"])
            if own & self.searching and not setup.excludes(name := f"{node['name']}.tables", "."):
                yield (
                    f"The dbt model {node['name']} searches the warehouse for tables, and finds only declared ones. "
                    + excluding(name, "those are all that it should find")
                )
        for name, readers in tables.items():
            yield (
                f"The table {name} is looked up by {format_list(sorted({*readers}))}, and is not declared, so the "
                f"lookup finds nothing. If the warehouse has it, declare it as [sources.{self.names.looked_up(name)}]. "
                + excluding(name, "not")
            )
        yield from self._other_times()

    def _other_times(self) -> Iterator[str]:
        """In some other warehouses, a TIMESTAMP has a zone."""
        for node in (
            self.manifest.of_kind("source") if self.setup.profile.adapter in (None, "duckdb", "postgres") else ()
        ):
            if name := self.names.sources.get(node.relation):
                stated, typed = node.column_types, self.setup.settings.types.get(name, {})
                for column, kind in self.setup.config.sources[name].snapshot_columns.items():
                    if "ZONE" in kind and column not in typed and _NAIVE.fullmatch(stated.get(column.lower(), "")):
                        yield (
                            f"dbt documents {name}.{column} without a time zone, and it is declared with one, which "
                            f'shows in its text. Add {name}.{column} = "TIMESTAMP" under [dbt.types], and restate.'
                        )

    def _parts(self, node: Node) -> list[str]:
        return [each.id for each in self.manifest.with_ephemerals(node) if each is node or each.is_ephemeral]

    def _unknown_columns(self, node: Node) -> Iterator[str]:
        """The stand-ins without columns that a lookup of this node's goes back to."""
        parts = self._parts(node)
        asked = {folded(place) for each, place in self.missing if each in parts} - {node.relation}
        for each, name in self.names.models.items():
            unknown = self.manifest.downstream([each]) if name in self.names.stand_ins and each in self.unbuilt else ()
            if asked & {self.manifest.nodes[one].relation for one in unknown}:
                yield name

    def _of_hooks(self, db: duck.Connection, node: Node) -> Iterator[Refusal]:
        """A hook may change the rows of only some days, so it is not left to the comparison."""
        if node.kind == "test":
            return
        build, own = self.build, f"{node['name']}-hooks"
        before, after = build.pre_hooks.get(node.id, []), build.post_hooks.get(node.id, [])
        written = {name for hook in before for name in rewriting.written_tables(hook)} - {node.relation[2]}
        written.update(*map(rewriting.written_tables, after))
        found = {own: (written & {each[2] for each in self.names.of_relation}, before)}
        jinja = " ".join(
            [str(node.config.get("pre-hook")), str(node.config.get("post-hook")), *[*self.manifest.jinja_of(node)][1:]]
        )
        # On empty tables, it may have chosen to do nothing.
        if _CHANGING.search(jinja) and any(
            rewriting.reads_rows(db, each) for each in build.hook_queries.get(node.id, ())
        ):
            found[own] = {node.relation[2]}, before
        touched = {each.relation[2] for each in (node, *self.manifest.inputs(node))}
        for hook in self.manifest.of_kind("operation"):
            statements = [*build.queries.get(hook.id, ()), *build.post_hooks.get(hook.id, ())]
            is_start = "on-run-start" in hook["name"]
            changed = {name for each in statements for name in rewriting.written_tables(each)}
            changed &= touched - {node.relation[2]} if is_start else {node.relation[2]}
            found[hook["name"]] = changed, statements * is_start
        for name, (changed, earlier) in found.items():
            hook_name = "a hook" if name == own else f"the hook {name}"
            remedy = excluding(name, "the models are right without it")
            if changed and not self.setup.excludes(name, "-"):
                problem = f"{hook_name} changes rows of {format_list(sorted(changed))}, and hooks are not replayed."
                yield problem, f"Move that change into the SELECT, or into the source's query. {remedy}"
            if any(map(self._changes_a_setting, earlier)) and not self.setup.excludes(name, "-"):
                problem = f"{hook_name} changes a setting, and hooks are not replayed."
                yield problem, f"Say it in the SELECT. The time zone is the one in {PROJECT_FILE}. {remedy}"
        if self._changes_a_setting(node.config.get("sql_header") or ""):
            yield "its sql_header changes a setting, and is not run.", self.stand_in(node)

    def _changes_a_setting(self, sql: str) -> bool:
        return not all(map(self.setup.is_own_zone, rewriting.settings_made(sql)))
