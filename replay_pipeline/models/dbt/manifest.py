"""dbt's `manifest.json`, as far as it is used here, and the asset that each of its relations stands for."""

import glob
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from replay_pipeline.models.dbt.result import Place

Relation = tuple[str, ...]


def folded(place: Place) -> Relation:
    return tuple(map(str.lower, place))


@dataclass(frozen=True)
class Node:
    """A model, seed, snapshot, test, source table, or hook of a whole run."""

    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields.get(name)

    @property
    def id(self) -> str:
        return str(self["unique_id"])

    @property
    def kind(self) -> str:
        return str(self["resource_type"])

    @property
    def config(self) -> dict[str, Any]:
        return dict(self["config"] or {})

    @property
    def parents(self) -> list[str]:
        return list((self["depends_on"] or {}).get("nodes", ()))

    @property
    def is_ephemeral(self) -> bool:
        return self.config.get("materialized") == "ephemeral"

    @property
    def place(self) -> Place:
        return str(self["database"]), str(self["schema"]), str(self["identifier"] or self["alias"])

    @property
    def relation(self) -> Relation:
        return folded(self.place)

    @property
    def columns(self) -> dict[str, dict[str, Any]]:
        """Those that its YAML documents."""
        return {name.strip('"'): each for name, each in (self["columns"] or {}).items()}

    @property
    def column_types(self) -> dict[str, str]:
        return {name.lower(): each["data_type"] for name, each in self.columns.items() if each.get("data_type")}

    @property
    def selector(self) -> str:
        """Its path alone would also select a folder of its name."""
        file, path = glob.escape(PurePath(self["original_file_path"]).name), ".".join(self["fqn"])
        own = (re.sub(r"[\s,]", "?", each) for each in (f"file:{file}", f"fqn:{path}"))
        return ",".join([f"resource_type:{self.kind}", f"package:{self['package_name']}", *own])


class Manifest:
    def __init__(self, document: dict[str, Any]) -> None:
        nodes = (Node(each) for each in (*document["sources"].values(), *document["nodes"].values()))
        self.nodes = {node.id: node for node in sorted(nodes, key=lambda node: node.id)}
        self.root_package = str(document["metadata"]["project_name"])
        self._children: dict[str, list[str]] = document["child_map"]
        self._macros = {name: Node(each) for name, each in document["macros"].items()}

    @property
    def macros(self) -> list[str]:
        """The text of all, with dbt's own."""
        return sorted(each["macro_sql"] for each in self._macros.values())

    def file(self, node: Node) -> str:
        """From the root project's folder, as its copy has it."""
        package = "" if node["package_name"] == self.root_package else f"dbt_packages/{node['package_name']}/"
        return f"{package}{node['original_file_path']}"

    def after(self, earlier: "Manifest") -> "Manifest":
        """With the nodes that only an earlier run has compiled."""
        lacking = (each for each, node in self.nodes.items() if not node["compiled_code"] and each in earlier.nodes)
        self.nodes |= {each: earlier.nodes[each] for each in lacking}
        return self

    def downstream(self, roots: Iterable[str]) -> list[str]:
        """These nodes, and all that read them."""
        found = list(roots)
        for each in found:
            found += [child for child in self._children.get(each, ()) if child in self.nodes and child not in found]
        return found

    def of_kind(self, *kinds: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.kind in kinds]

    def inputs(self, node: Node) -> list[Node]:
        """What it reads, looking through ephemeral models."""
        return [each for each in self.with_ephemerals(node)[1:] if not each.is_ephemeral]

    def with_ephemerals(self, node: Node) -> list[Node]:
        """The node, the ephemeral models that are written into it, and what all these read."""
        found = [node.id]
        for each in found:
            if each == node.id or self.nodes[each].is_ephemeral:
                found += [parent for parent in self.nodes[each].parents if parent in self.nodes and parent not in found]
        return [self.nodes[each] for each in found]

    def jinja_of(self, node: Node) -> Iterator[str]:
        """Its own text, and that of each macro that it may call."""
        found = [each for each in self.with_ephemerals(node) if each is node or each.is_ephemeral]
        for each in found:
            yield str(each["raw_code"] or each["macro_sql"] or "")
            called = filter(None, map(self._macros.get, (each["depends_on"] or {}).get("macros", ())))
            found += [macro for macro in called if macro not in found]


class AssetNames:
    """`declared` are the project file's sources. Several nodes may have one relation, as a seed and a source do.

    `behind` has the seed or model that fills a source table. Where a seed goes depends on a profile that may not be at
    hand, so it also fills the only table of its name in another schema, if that is not declared.
    `own` are the project's own models, of which `stand_ins` have the name of one of dbt's. A source may also be
    declared for a table that no YAML lists, but that a macro `looked_up`.
    """

    def __init__(
        self, manifest: Manifest, declared: Collection[str], own: Collection[str], looked_up: Iterable[Place]
    ) -> None:
        spelled = {name.lower(): name for name in declared}
        built = [each for each in manifest.of_kind("model", "seed", "snapshot") if not each.is_ephemeral]
        tables = manifest.of_kind("source")
        taken = Counter(_plain(each["name"]).lower() for each in (*tables, *manifest.of_kind("model")))
        self._to_declare = {each.id: _plain(each["name"]) for each in built if each.kind != "model"}
        self.sources: dict[Relation, str] = {}
        for table in tables:
            long = _plain(f"{table['source_name']}_{table['name']}")
            self._to_declare[table.id] = long if taken[_plain(table["name"]).lower()] > 1 else _plain(table["name"])
            if name := spelled.get(long.lower()):
                self.sources[table.relation] = name
        for node_id, wanted in self._to_declare.items():
            if name := spelled.get(wanted.lower()):
                self.sources.setdefault(manifest.nodes[node_id].relation, name)
        self.places = {each.relation: each.place for each in (*built, *tables)}
        for place in (each for each in looked_up if folded(each) not in self.places):
            if name := spelled.get(self.looked_up(".".join(place[1:])).lower()):
                self.sources[folded(place)], self.places[folded(place)] = name, place
        self.models: dict[str, str] = {}
        names = Counter((each["name"], each["version"]) for each in built)
        for node in (each for each in built if each.relation not in self.sources):
            is_shared = names[node["name"], node["version"]] > 1 and node["package_name"] != manifest.root_package
            version = "" if node["version"] is None else f"_v{node['version']}"
            self.models[node.id] = _plain((f"{node['package_name']}_" if is_shared else "") + node["name"] + version)
        self.stand_ins = [name for name in self.models.values() if name in own]
        self.of_relation = {manifest.nodes[each].relation: name for each, name in self.models.items()} | self.sources
        self.behind: dict[Relation, Node] = {}
        for table in (each for each in tables if each.relation not in self.sources):
            same = [each for each in built if each.relation == table.relation]
            seeds = [each for each in built if each.kind == "seed" and each.relation[2] == table.relation[2]]
            is_alone = {each.relation for each in tables if each.relation[2] == table.relation[2]} == {table.relation}
            if len(found := same or seeds * is_alone) == 1:
                self.of_relation[table.relation] = self.of_relation[found[0].relation]
                if found[0].relation in self.sources:
                    self.sources[table.relation] = self.sources[found[0].relation]
                else:
                    self.behind[table.relation] = found[0]

    @staticmethod
    def looked_up(table: str) -> str:
        """The source that would stand for SCHEMA.TABLE."""
        return _plain(table)

    def to_declare(self, node: Node) -> str:
        """The source that would stand for a source table, a seed or a snapshot."""
        return self._to_declare[node.id]


def _plain(name: str) -> str:
    """
    >>> _plain("_base.orders")
    'dbt__base_orders'
    """
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    return plain if plain[:1].isalpha() else f"dbt_{plain}"
