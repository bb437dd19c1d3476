"""Carry a source's erasures through a reread.

Each file is read under its old settings too. That shows which of its records are erased, and so what they look like
under the new ones. The reread records the hashes of that, for later deliveries.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.intake.new_sources import reads_alike
from replay_pipeline.intake.pending import PendingDelivery
from replay_pipeline.intake.read_settings import differences, settings_of
from replay_pipeline.store.history import Carried, Delivery
from replay_pipeline.timeline.erasures import PLACE, Signature, keyed_hash
from replay_pipeline.timeline.layouts import Layout, Layouts

KNOWN = "erased_before"
_HITS = "_erasure BIGINT, _number BIGINT, _hash VARCHAR, _row BIGINT"


class Carrier:
    """For each delivery, call `read_as_before` if its file is there, and then `compare`. Signatures go by number."""

    def __init__(self, ctx: IngestContext) -> None:
        self._ctx = ctx
        self._rules = {each.rule.erasure.position: each for each in ctx.screen.rules}
        self._layouts = Layouts(ctx.store.log(ctx.name).entries)
        own = {each.position for each in ctx.store.erasures(ctx.name)}
        rules = (each for position, each in self._rules.items() if position in own)
        self._signatures = [(each.rule.erasure, one) for each in rules for one in each.rule.signatures]
        self._today = ctx.screen.rules[0].today
        self._key = ctx.screen.rules[0].rule.erasure.hash_key
        self._targets = [self._spellings(signature) for _, signature in self._signatures]
        self._before: tuple[Delivery, int, Layout] | None = None
        hashes = (
            {"_erasure": erasure.position, "_number": number, "_hash": each}
            for number, (erasure, signature) in enumerate(self._signatures)
            for each in signature.hashes
        )
        kinds = {"_erasure": "BIGINT", "_number": "BIGINT", "_hash": "VARCHAR"}
        with duck.registered(ctx.db, {"_wanted": duck.tabulate(hashes, kinds)}):
            ctx.table("erased_hashes", "FROM _wanted")
        ctx.db.execute(f"CREATE OR REPLACE TABLE {KNOWN} ({_HITS}); CREATE OR REPLACE TABLE erased_now ({_HITS})")
        ctx.db.execute(
            "CREATE OR REPLACE TABLE respelled (_number BIGINT, _hash VARCHAR, _columns VARCHAR[], _new VARCHAR)"
        )
        ctx.db.execute("CREATE OR REPLACE TABLE unerased_hashes (_columns VARCHAR[], _new VARCHAR)")

    def read_as_before(self, pending: PendingDelivery, delivery: Delivery) -> None:
        ctx = self._ctx
        is_alike = (delivery.columns, delivery.meaning) == (ctx.source.columns, ctx.semantics)
        if is_alike and not differences(ctx.config, ctx.name, delivery):
            return
        layout = self._layouts.of_stored(delivery)
        overrides: dict[str, Any] = settings_of(ctx, delivery)
        # A file that an earlier release accepted may be refused by this one. The other checks still apply to it.
        with suppress(InputError), replace(pending, overrides=overrides).read(ctx.db) as reading:
            self._find(KNOWN, layout)
            self._before = delivery, reading.rows, layout

    def compare(self, pending: PendingDelivery, rows: int) -> None:
        """With today's reading in `incoming`. It leaves in `KNOWN` the records of that reading which are erased."""
        db, before, self._before = self._ctx.db, self._before, None
        self._find("erased_now", self._today)
        if before and not (before[1] == rows and reads_alike(self._ctx.source, before[0])):
            self._require_found_again(pending)
            before = None
        if before:
            self._require_nobody_else(pending, before[2])
        else:
            db.execute(f"DELETE FROM {KNOWN}")
        for columns in {each for own in self._targets for each in own}:
            numbers = [number for number, own in enumerate(self._targets) if columns in own]
            new = f"[{', '.join(map(duck.text, columns))}], {keyed_hash(self._key, map(duck.name, columns))}"
            filled = " AND ".join(f"{duck.name(name)} IS NOT NULL" for name in columns)
            db.execute(f"""
                INSERT INTO respelled SELECT DISTINCT _number, _hash, {new}
                FROM incoming JOIN {KNOWN} ON _record = _row WHERE _number IN {numbers} AND {filled};
                INSERT INTO unerased_hashes SELECT DISTINCT {new}
                FROM incoming ANTI JOIN (FROM {KNOWN} UNION ALL FROM erased_now) ON _record = _row
            """)

    def carried(self) -> list[Carried]:
        """Raises ProjectError unless each erasure holds under the new settings. What others share is not learned."""
        query = """
            SELECT _number, _columns, count(DISTINCT _hash), list(DISTINCT _new) FILTER (NOT _seen), bool_or(_seen)
            FROM (SELECT *, (_columns, _new) IN (FROM unerased_hashes) AS _seen FROM respelled)
            GROUP BY ALL ORDER BY 1, 2
        """
        found: list[Carried] = []
        learned: dict[int, list[Signature]] = {position: [] for position in self._rules}
        for number, names, seen, hashes, is_shared in duck.rows(self._ctx.db, query):
            erasure, old = self._signatures[number]
            is_whole = old.is_whole and seen == len(old.hashes) and not is_shared
            columns = tuple(map(self._today.column, names))
            as_key = old.as_key or [each.origin for each in columns] != [each.origin for each in old.columns]
            new = Signature(columns, frozenset(hashes or ()), is_whole, as_key)
            known = [*self._rules[erasure.position].rule.signatures, *learned[erasure.position]]
            if new.hashes and not any(_covers(each, new) for each in known):
                learned[erasure.position].append(new)
                found.append(
                    Carried(
                        erasure=erasure.position, columns=names, hashes=sorted(hashes), is_whole=is_whole, as_key=as_key
                    )
                )
        for position, each in self._rules.items():
            self._ctx.screen.require_recognized(each, learned[position])
        return found

    def _spellings(self, signature: Signature) -> set[tuple[str, ...]]:
        """The columns to learn its rows in: those that continue its own, and today's key."""
        names = tuple(self._today.name_of(each.origin) or "" for each in signature.columns)
        own = [names] if all(names) and PLACE[0] not in names else []
        return {*own, *([tuple(self._ctx.source.identity)] if self._ctx.source.key else [])}

    def _usable(self, layout: Layout) -> Iterator[tuple[int, tuple[str, ...]]]:
        usable = {position: each.rule.usable(layout) for position, each in self._rules.items()}
        for number, (erasure, signature) in enumerate(self._signatures):
            values = signature.values(layout) if signature in usable[erasure.position] else None
            if values and duck.name(PLACE[0]) not in values:
                yield number, values

    def _find(self, table: str, layout: Layout) -> None:
        numbers: dict[tuple[str, ...], list[int]] = {}
        for number, values in self._usable(layout):
            numbers.setdefault(values, []).append(number)
        self._ctx.db.execute(f"DELETE FROM {table}")
        for values, own in numbers.items():
            self._ctx.db.execute(f"""
                INSERT INTO {table} SELECT _erasure, _number, _hash, _record
                FROM incoming JOIN erased_hashes ON {keyed_hash(self._key, values)} = _hash WHERE _number IN {own}
            """)

    def _require_found_again(self, pending: PendingDelivery) -> None:
        """Where the two readings cannot be compared record by record."""
        lost = f"SELECT _number, _hash FROM {KNOWN} EXCEPT SELECT _number, _hash FROM erased_now"
        signatures = (self._signatures[number] for number, _ in duck.rows(self._ctx.db, lost))
        if any(signature.is_whole or erasure.nulled for erasure, signature in signatures):
            raise self._ctx.screen.refusal(
                f"{pending.shown} has erased rows, which the new query, sheet or records does not show as they were",
                "Let the key's values stay as they were. If you have only renamed a column, give its former name under "
                "headers. Or take those rows out of the file. Its stored rows then keep their old keys, beside the new "
                "ones, until you revoke that delivery.",
            )

    def _require_nobody_else(self, pending: PendingDelivery, before: Layout) -> None:
        numbers = [-1, *(number for number, _ in self._usable(before))]
        others = f"FROM erased_now ANTI JOIN {KNOWN} USING (_erasure, _row) WHERE _number IN {numbers} LIMIT 1"
        if duck.rows(self._ctx.db, others):
            raise self._ctx.screen.refusal(f"a row of {pending.shown} would now be taken for an erased one", "")


def _covers(known: Signature, new: Signature) -> bool:
    is_as_strong = known.is_whole >= new.is_whole and known.as_key <= new.as_key
    return known.columns == new.columns and new.hashes <= known.hashes and is_as_strong
