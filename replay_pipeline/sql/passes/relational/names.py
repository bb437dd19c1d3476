"""Which column a name in a query means."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from replay_pipeline.sql import tree as t
from replay_pipeline.sql.relations import Step
from replay_pipeline.sql.tree import NotUnderstood, Tree


@dataclass(frozen=True)
class Column:
    """`name` and `table` are the query's, in lower case. After USING, a side's own column `needs_table` to be meant."""

    name: str
    stored: str
    table: str = ""
    needs_table: bool = False


class Table(NamedTuple):
    step: Step
    columns: list[Column]


def as_table(columns: list[Column], reference: Tree) -> list[Column]:
    """A query's columns, under the aliases that a FROM gives them."""
    given = [name.lower() for name in reference.get("column_name_alias", ())]
    names, found = [*given, *(each.name for each in columns[len(given) :])], []
    for place, (name, column) in enumerate(zip(names, columns, strict=False)):
        is_repeated = bool(name) and name in names[:place]
        if is_repeated and any(re.fullmatch(rf"{re.escape(name)}[_:]\d+", each) for each in names):
            raise NotUnderstood(f"two columns named {name}")  # DuckDB numbers the second
        found.append(Column("" if is_repeated else name, column.stored, t.alias_of(reference)))
    return found


def find(columns: list[Column], parts: list[str]) -> tuple[Column, list[str]] | None:
    """The column that a dotted name begins with, and the fields that follow."""
    first, *rest = map(str.lower, parts)
    qualified = [each for each in columns if rest and (each.table, each.name) == (first, rest[0])]
    bare = [each for each in columns if each.name == first and not each.needs_table]
    if len(qualified or bare) > 1:
        raise NotUnderstood(f"two columns named {parts[-1]}")
    return (qualified[0], parts[2:]) if qualified else (bare[0], parts[1:]) if bare else None


def shared(left: list[Column], right: list[Column], join: Tree) -> Iterator[tuple[Column, Column]]:
    """The pairs that USING or NATURAL compares."""
    names = [name.lower() for name in join["using_columns"]]
    if join["ref_type"] == "NATURAL":
        names = [each.name for each in left if not each.needs_table and find(right, [each.name])]
    for name in names:
        own, other = find(left, [name]), find(right, [name])
        if not (name and own and other):
            raise NotUnderstood("USING a column without a name")
        yield own[0], other[0]


def merged(columns: list[Column], pair: tuple[Column, Column], stored: str) -> list[Column]:
    """Once a join has made one column of two. It stands where the left one did."""
    found = []
    for each in columns:
        found += [Column(each.name, stored)] if each is pair[0] else []
        found += [replace(each, needs_table=True)] if each is pair[0] or each is pair[1] else [each]
    return [each for each in found if each.table or not each.needs_table]


def starred(columns: list[Column], star: Tree) -> Iterator[tuple[str, Column | Tree]]:
    """What a `*` stands for: each name, with its column or with the expression that replaces it."""
    table = star["relation_name"].lower()
    own = [each for each in columns if (each.table == table if table else not each.needs_table)]
    excluded = {("", name.lower()) for name in star["exclude_list"]} | {*map(_named, star["qualified_exclude_list"])}
    renamed = {_named(each["key"]): each["value"].lower() for each in star["rename_list"]}
    replacements = {each["key"].lower(): each["value"] for each in star["replace_list"]}
    known = {(each, column.name) for column in own for each in ("", column.table)}
    is_twice = any(sum(each.name == name for each in own) > 1 for name in replacements)
    if not own or is_twice or not {*excluded, *renamed, *(("", name) for name in replacements)} <= known:
        raise NotUnderstood("this use of *")
    for column in own:
        if excluded.isdisjoint(spellings := [("", column.name), (column.table, column.name)]):
            yield next(filter(None, map(renamed.get, spellings)), column.name), replacements.get(column.name, column)


def _named(column: Tree) -> tuple[str, str]:
    return column.get("table", "").lower(), column["column"].lower()
