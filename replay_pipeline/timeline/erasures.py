"""Which rows an erasure is about. It knows them by keyed hashes, and so needs no value to be kept."""

from collections.abc import Collection, Iterable, Sequence

from replay_pipeline import duck
from replay_pipeline.store.maintenance import Erasure, Match


def keyed_hash(key: str, values: Iterable[str]) -> str:
    """SQL. The values count as text, which must be made in UTC, so that a change of type does not hide a row."""
    texts = ", ".join(f"({value})::VARCHAR" for value in values)
    return f"sha256({duck.text(key)} || to_json([{texts}])::VARCHAR)[:32]"


def matching(key: str, matches: Sequence[Match], columns: Collection[str]) -> str:
    """A condition on rows that have these columns."""
    hashes: dict[tuple[str, ...], list[str]] = {}
    for match in (each for each in matches if each.hashes and set(each.columns) <= set(columns)):
        hashes.setdefault(tuple(match.columns), []).extend(match.hashes)
    conditions = (
        f"{keyed_hash(key, map(duck.name, names))} IN (SELECT unnest(string_split({duck.text(' '.join(own))}, ' ')))"
        for names, own in hashes.items()
    )
    return f"({' OR '.join(conditions) or 'false'})"


def without(rows: str, columns: Collection[str], condition: str, nulled: Collection[str]) -> str:
    """The rows that do not meet a condition, or all of them, with NULL in some columns of those that do."""
    if not nulled:
        return f"SELECT * FROM ({rows}) WHERE NOT {condition}"
    values = [f"if({condition}, NULL, {name}) AS {name}" for name in map(duck.name, set(nulled) & set(columns))]
    return f"SELECT * REPLACE ({', '.join(sorted(values))}) FROM ({rows})" if values else rows


def on_the_way_in(rows: str, columns: Collection[str], identity: Sequence[str], erasures: Sequence[Erasure]) -> str:
    """A delivery's rows after all erasures. Each judges the rows as they came, and takes whole identities.

    NULL is set row by row, since a row that repeats a stored one must still agree with it.
    """
    groups: dict[tuple[str, tuple[str, ...]], list[Match]] = {}
    for erasure in erasures:
        groups.setdefault((erasure.hash_key, tuple(erasure.nulled)), []).extend(erasure.matches)
    result = rows
    for (key, nulled), matches in groups.items():
        names = duck.names(identity if identity and not nulled else ["_record"])
        found = f"SELECT struct_pack({names}) FROM ({rows}) WHERE {matching(key, matches, columns)}"
        result = without(result, columns, f"coalesce(struct_pack({names}) IN ({found}), false)", nulled)
    return result
