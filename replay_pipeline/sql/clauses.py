"""The clauses of a SELECT's parse tree, in the form that passes want them."""

from collections.abc import Iterator

from replay_pipeline.sql.tree import Tree


def modifier(query: Tree, kind: str) -> Tree | None:
    """`kind` is ORDER, LIMIT or DISTINCT."""
    return next((each for each in query["modifiers"] if each["type"] == f"{kind}_MODIFIER"), None)


def orders(query: Tree) -> list[Tree]:
    return list((modifier(query, "ORDER") or {}).get("orders", ()))


def distinct_on(query: Tree) -> list[Tree]:
    return list((modifier(query, "DISTINCT") or {}).get("distinct_on_targets", ()))


def is_by_all(query: Tree) -> bool:
    """ORDER BY ALL."""
    found = [each["expression"] for each in orders(query)]
    return len(found) == 1 and found[0]["class"] == "STAR" and not (found[0]["expr"] or found[0]["exclude_list"])


def ascending(expression: Tree) -> Tree:
    return {"type": "ORDER_DEFAULT", "null_order": "ORDER_DEFAULT", "expression": expression}


def position(expression: Tree) -> int | None:
    """The index of the column that a number in ORDER BY or GROUP BY stands for."""
    literal = expression.get("literal") or {}
    return int(literal["text"]) - 1 if literal.get("kind") == "INTEGER" else None


def bare_name(expression: Tree) -> str | None:
    """In lower case."""
    names = expression.get("column_names", ())
    return str(names[0]).lower() if len(names) == 1 else None


def output_name(item: Tree) -> str:
    """In lower case. An expression without an alias has none that a query would spell."""
    return str(item["alias"] or item.get("column_names", [""])[-1]).lower()


def unnamed(expression: Tree) -> Tree:
    return expression | {"alias": ""}


def branches(operation: Tree) -> list[Tree]:
    return list(operation["children"] or (operation["left"], operation["right"]))


def conjuncts(condition: Tree | None) -> Iterator[Tree]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from conjuncts(child)
    elif condition:
        yield condition
