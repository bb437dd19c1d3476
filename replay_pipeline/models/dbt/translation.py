"""Decide what each model, seed and test of a compiled dbt project becomes."""

import fnmatch
import hashlib
import json
import re
from collections.abc import Iterator

from replay_pipeline import duck
from replay_pipeline.errors import BuildError, ProjectError
from replay_pipeline.models.dbt import checks, rewriting
from replay_pipeline.models.dbt.manifest import Node
from replay_pipeline.models.dbt.program import table
from replay_pipeline.models.dbt.refusals import Compilation
from replay_pipeline.models.dbt.result import About, DbtModel, DbtProject, DbtTest, Warehouse
from replay_pipeline.models.faults import alike
from replay_pipeline.models.seeds import seed_text
from replay_pipeline.project.loading import PROJECT_FILE
from replay_pipeline.sql.guard import USE_AS_OF, parse
from replay_pipeline.traversal import inputs_first

_CUTOFF = f'Set clock = "cutoff" under [dbt] in {PROJECT_FILE}, and it reads the partition\'s cutoff.'
# These are stored as text, which sorts, compares or nests in another way.
_STORED_AS_TEXT = re.compile(r".*\b(ENUM|UUID|BIT|JSON|COLLATE)\b.*")


class Translation:
    """`db` has the empty tables that dbt made."""

    def __init__(self, db: duck.Connection, compilation: Compilation, warehouse: Warehouse) -> None:
        self._db = db
        self._compilation = compilation
        self._warehouse = warehouse
        self._setup, self._manifest, self._names = compilation.setup, compilation.manifest, compilation.names
        self._nodes = {name: self._manifest.nodes[each] for each, name in self._names.models.items()}
        self._selects = dict(warehouse.selects)
        self._models: dict[str, DbtModel] = {}
        self._excluded: set[str] = set()
        self._unusable: set[str] = set()
        self._unrun: dict[str, str] = {}

    def project(self) -> DbtProject:
        nodes, reads, stand_ins = self._nodes, self._compilation.reads, self._names.stand_ins
        project, order = DbtProject(warehouse=self._warehouse, replaceable=[*nodes]), dict[str, None]()
        for root in nodes:
            order |= dict.fromkeys(inputs_first(root, lambda name: [*filter(nodes.get, reads(nodes[name]))], order))
        for name in order:
            model = DbtModel(name=name, file=self._compilation.file(nodes[name]), reads=reads(nodes[name]))
            if name in stand_ins:
                project.stand_ins[name] = model.file
            elif self._excluded.intersection(model.reads) or self._setup.excludes(name):
                self._excluded.add(name)
                continue
            else:
                project.models.append(self._translated(model, nodes[name]))
            self._models[name] = model
        for node in self._manifest.of_kind("test"):
            self._add_test(project, node)
        for name, *others in alike(self._unrun):
            also = f"\nThe same holds for {', '.join(others)}." if others else ""
            project.warnings.append(f"The dbt test {name} is not run. {self._unrun[name]}{also}")
        usable = {each.name: nodes[each.name] for each in project.models if not each.refusal}
        for name, node in (usable | {name: nodes[name] for name in stand_ins}).items():
            project.tests += self._contract(name, node) if (node["contract"] or {}).get("enforced") else ()
        project.warnings += self._compilation.unchecked(usable.values())
        known = [*nodes, *(each["name"] for each in self._manifest.of_kind("test"))]
        for pattern in (each for each in self._setup.excluded("") if not fnmatch.filter(known, each)):
            project.warnings.append(f"{PROJECT_FILE}: dbt.exclude: no model or test is named {pattern}.")
        project.about = dict(self._about(project.tests))
        project.key = self._key(project)
        return project

    def _translated(self, model: DbtModel, node: Node) -> DbtModel:
        try:
            self._require_replayable(node)
            model.is_seed = node.kind == "seed"
            with duck.contained(f"{model.file}: the table that dbt made cannot be read"):
                types = self._table_types(node)
                model.text = seed_text(self._db, table(node.place)) if model.is_seed else self._select(node, [*types])
            if restored := {name: kind for name, kind in types.items() if _STORED_AS_TEXT.fullmatch(kind)}:
                self._selects[model.name] = rewriting.casts(restored)
        except (ProjectError, BuildError) as error:
            model.refusal = error.problem, error.remedy
            self._unusable.add(model.name)
        return model

    def _require_replayable(self, node: Node) -> None:
        for problem, remedy in self._compilation.refusals(self._db, node, self._unusable):
            raise ProjectError(f"{self._compilation.file(node)}: {problem}", remedy)

    def _table_types(self, node: Node) -> dict[str, str]:
        """Empty if dbt only compiled it. Only a bound plan shows a collation."""
        if node.id in self._compilation.unbuilt:
            return {}
        relation = self._db.sql(query := f"FROM {table(node.place)}")
        (plan,) = duck.row(self._db, f"SELECT json_serialize_plan({duck.text(query)}, optimize := false)")
        columns = json.loads(plan)["plans"][0]["expressions"]
        collations = {each["alias"]: (each["return_type"]["type_info"] or {}).get("collation") for each in columns}
        return {
            name: f"{kind} COLLATE {collations[name]}" if collations.get(name) else str(kind)
            for name, kind in zip(relation.columns, relation.types, strict=True)
        }

    def _select(self, model: Node, columns: list[str]) -> str:
        """With the columns of the table that dbt makes. A contract gives their order."""
        sql, listed = rewriting.named_as(self._sql(model, model["compiled_code"]), columns), [*model.columns]
        is_ordered = (model["contract"] or {}).get("enforced") and model.config["materialized"] != "view"
        has_all = not columns or {*map(str.lower, listed)} == {*map(str.lower, columns)}
        return rewriting.selected_from(sql, duck.names(listed)) if is_ordered and has_all and listed != columns else sql

    def _sql(self, node: Node, compiled: str) -> str:
        sql = rewriting.over_assets(self._db, compiled, self._setup, self._names.of_relation, self._selects)
        try:
            select = parse(self._db, sql, f"{self._compilation.file(node)}, as compiled")
        except ProjectError as error:
            advises_setting = error.remedy == USE_AS_OF and self._setup.settings.clock != "cutoff"
            remedy = error.remedy.replace(USE_AS_OF, "Write now(). Qualify a column of that name with its table.")
            remedy = remedy.replace("$as_of", "current_date").replace("$partition_date", "'salt'")
            remedy = _CUTOFF if advises_setting else f"{remedy} {self._compilation.stand_in(node)}"
            raise ProjectError(error.problem, remedy) from None
        for name in select.reads.keys() - {name.lower() for name in self._names.of_relation.values()}:
            problem = f"{select.reads[name]}: {name} is no model or declared source."
            raise ProjectError(problem, f"Read it by ref or source. {self._compilation.stand_in(node)}")
        return sql

    def _add_test(self, project: DbtProject, node: Node) -> None:
        is_excluded = self._setup.excludes(node["name"]) or self._excluded.intersection(self._compilation.reads(node))
        if is_excluded or not (models := self._tested(node)):
            return
        try:
            self._require_replayable(node)
            queries = [(suffix, warns, self._sql(node, sql)) for suffix, warns, sql in checks.of_test(node)]
        except ProjectError as error:
            if not self._unusable >= set(models):
                self._unrun[node["name"]] = str(error)
            return
        name, file = re.sub(r"\W", "_", node["name"], flags=re.ASCII), self._compilation.file(node)
        unique = checks.unique_column(node) if node["attached_node"] in self._names.models else None
        for suffix, warns, sql in queries:
            test = DbtTest(name=name + suffix, file=file, sql=sql, models=models, is_warning=warns, unique=unique)
            project.tests.append(test.model_copy(update={"description": node["description"] or ""}))

    def _tested(self, test: Node) -> list[str]:
        """Its model, or of several the last. A test of a source or an ephemeral model holds up those that read it."""
        nodes, about = self._manifest.nodes, test["attached_node"]
        subjects = [nodes[each] for each in ([about] if about else test.parents) if each in nodes]
        if test["test_metadata"] and not about:  # of a source: a relationship's other end comes first
            subjects = [each for each in subjects if each.kind == "source"][-1:] or subjects
        names = {self._names.of_relation.get(each.relation) for each in subjects if not each.is_ephemeral}
        if own := [name for name in self._models if name in names]:
            return own[-1:]
        ids = {each.id for each in subjects}
        return [
            name
            for each, name in self._names.models.items()
            if name in self._models
            and (
                names.intersection(self._models[name].reads)
                or ids & {one.id for one in self._manifest.with_ephemerals(nodes[each])}
            )
        ]

    def _contract(self, name: str, node: Node) -> Iterator[DbtTest]:
        types = {} if name in self._names.stand_ins else self._table_types(node)
        for check, sql in checks.of_contract(self._db, node, types):
            own = rewriting.over_assets(self._db, sql, self._setup, self._names.of_relation, self._selects)
            yield DbtTest(name=check, file=self._compilation.file(node), sql=own, models=[name], is_contract=True)

    def _about(self, tests: list[DbtTest]) -> Iterator[tuple[str, About]]:
        uniques = {each.models[0]: [each.unique] for each in reversed(tests) if each.unique and not each.is_warning}
        for node in self._manifest.of_kind("source", "model", "seed", "snapshot"):
            if name := self._names.models.get(node.id) or self._names.sources.get(node.relation):
                key = node.config.get("unique_key") or uniques.get(name, [])
                yield (
                    name,
                    About(
                        description="\n\n".join(filter(None, [node["description"], node["source_description"]])),
                        columns={
                            column: each["description"] for column, each in node.columns.items() if each["description"]
                        },
                        key=[each.strip().strip('"') for each in (key.split(",") if isinstance(key, str) else key)],
                    ),
                )

    def _key(self, project: DbtProject) -> str:
        """A comment may hold the time of compiling, and so may a rendered hook."""
        models = [(each.name, each.text if each.is_seed else rewriting.words(each.text)) for each in project.models]
        nodes = self._manifest.of_kind("model", "seed", "operation")
        settings = ("materialized", "pre-hook", "post-hook", "sql_header", "contract", "location")
        ways = [[*map(each.config.get, settings), each.kind == "operation" and each["raw_code"]] for each in nodes]
        sources = {name: source.snapshot_columns for name, source in self._setup.config.sources.items()}
        given = sources, [*project.stand_ins], self._setup.profile.settings, self._setup.zone, self._setup.excluded("-")
        return hashlib.sha256(json.dumps([models, ways, given, self._manifest.macros]).encode()).hexdigest()
