"""A log's delivery against its history: which rows are new versions, which are repeats, and which conflict."""

from typing import Any

from replay_pipeline import duck
from replay_pipeline.intake.conflicts import Faults
from replay_pipeline.intake.plan import Plan
from replay_pipeline.intake.workspace import Workspace, equal
from replay_pipeline.store.history import Delivery, History
from replay_pipeline.timeline.versions import empty, repeat_columns

_LINK = {"_first_delivery": "BIGINT", "_first_record": "BIGINT"}


class LogDelivery:
    """Judges the rows in the view `arrived`. `by_receipt` says that they state no availability of their own."""

    def __init__(self, work: Workspace, history: History, faults: Faults, path: str, by_receipt: bool) -> None:
        self._work = work
        self._history = history
        self._faults = faults
        self._path = path
        self._by_receipt = by_receipt
        self._version = work.meaning.version
        # With neither a revision nor a stated availability, a version is its content: no stored row can conflict.
        self._by_content = by_receipt and "_stated_at" in self._version

    def plan(self, rows: int) -> Plan:
        work = self._work
        before = empty(work.columns | _LINK)
        if self._history.live:
            before = (
                f"FROM ({work.stored(self._history)}) SEMI JOIN arrived USING ({duck.names(work.meaning.identity)})"
            )
        if work.table("touched", before) or self._faults.has_duplicates("arrived", self._version):
            self._judge()
            fresh, repeats = "FROM judged WHERE _first_record IS NULL", "FROM judged WHERE _first_record IS NOT NULL"
            added, overlaps = duck.row(work.db, f"SELECT count(*), bool_or(_overlaps) FROM ({fresh})")
        else:
            fresh, repeats, added, overlaps = "FROM arrived", "", rows, False

        def write() -> dict[str, Any]:
            first = self._history.deliveries[0].columns if self._history.deliveries else work.source.columns
            own = repeat_columns(work.meaning, work.source.snapshot_columns, first)
            return {
                "versions": work.write(fresh, work.columns) if added else None,
                "repeats": work.write(f"{repeats} ORDER BY _record", own | _LINK) if added < rows else None,
                "overlaps": bool(overlaps),
            }

        after = " UNION ALL ".join(
            f"SELECT {duck.names(work.columns)} FROM ({each})" for each in ("FROM touched", fresh)
        )
        return Plan("FROM touched", after, work.earliest(fresh), added, write)

    def _judge(self) -> None:
        """Make `judged`: the arrived rows, where a repeat has the place of the row that it repeats."""
        work, version = self._work, duck.names(self._version)
        pairing = equal(work.meaning.identity if self._by_content else self._version, "new", "old")
        same = self._same()
        work.table(
            "matched",
            f"""
            SELECT arrived.*, matches.* EXCLUDE (_record) FROM arrived LEFT JOIN (
                SELECT new._record,
                    {"false" if self._by_content else f"bool_or(NOT {same})"} AS _differs,
                    min(old._received_at) FILTER ({same}) AS _first_received,
                    min([epoch_us(old._stated_at), old._first_delivery, old._first_record])
                        FILTER ({same} AND old._stated_at <= new._stated_at) AS _original
                FROM arrived AS new JOIN touched AS old ON {pairing} GROUP BY new._record
            ) AS matches USING (_record)
            """,
        )
        contenders = "(FROM matched WHERE _original IS NULL)" if self._by_content else "matched"
        contents = duck.names(dict.fromkeys([*self._version, *work.values]))
        disputed = work.table(
            "disputed",
            f"""
            SELECT {version} FROM (SELECT DISTINCT {contents} FROM {contenders}) GROUP BY ALL HAVING count(*) > 1
            UNION SELECT {version} FROM matched WHERE _differs
            """,
        )
        if disputed and work.source.on_conflict == "reject":
            self._faults.check_agreement(contenders, self._version)
            self._refuse_change(pairing, same)
        if disputed and not self._by_content:
            work.table("disputed", f"FROM disputed EXCEPT {self._carried_over(pairing, same)}")
        siblings = f"PARTITION BY {version}, _original IS NULL ORDER BY _stated_at, _record"
        work.table(
            "judged",
            f"""
            SELECT matched.* REPLACE (coalesce(_first_received, _received_at) AS _received_at),
                coalesce(_disputed OR _first_received IS NOT NULL, false) AS _overlaps,
                coalesce(_original[2], _delivery) AS _first_delivery,
                CASE WHEN _disputed AND NOT ({self._by_content} AND _original IS NOT NULL) THEN NULL
                    ELSE coalesce(_original[3], nullif(first(_record) OVER ({siblings}), _record)) END AS _first_record
            FROM matched LEFT JOIN (SELECT *, true AS _disputed FROM disputed) USING ({version})
            """,
        )

    def _same(self) -> str:
        """Whether the rows `new` and `old` agree, but for the columns added since `old` was stored."""
        conditions = []
        for column in self._work.values:
            since = next((each.position for each in self._history.deliveries if column in each.columns), None)
            if since is not None:
                conditions.append(f"(old._first_delivery < {since} OR {equal([column], 'new', 'old')})")
        return f"({' AND '.join([*conditions, 'new._retracted = old._retracted'])})"

    def _carried_over(self, pairing: str, same: str) -> str:
        """The versions on which this path only says again what it said last.

        A file that grew has not overruled another file's correction by still holding its own old row.
        """
        own = [each.position for each in self._history.by_path.get(self._path, [])]
        version = duck.names(self._version)
        last = f"QUALIFY row_number() OVER (PARTITION BY {version} ORDER BY _delivery DESC, _record DESC) = 1"
        return f"""
            (SELECT {duck.names(self._version, "new")}
            FROM (FROM arrived {last}) AS new JOIN (FROM touched WHERE list_contains({own}, _delivery) {last}) AS old
                ON {pairing} AND {same} AND ({self._by_receipt} OR new._stated_at = old._stated_at)
            EXCEPT SELECT {version} FROM matched WHERE _original IS NULL)
        """

    def _refuse_change(self, pairing: str, same: str) -> None:
        faults = self._faults
        record, position, stored_record = duck.row(
            self._work.db,
            f"""
            SELECT new._record, old._delivery, old._record FROM arrived AS new JOIN touched AS old
                ON {pairing} AND NOT {same} ORDER BY ALL LIMIT 1
            """,
        )
        new = faults.row(f"FROM arrived WHERE _record = {record}")
        old = faults.row(f"FROM touched WHERE _delivery = {position} AND _record = {stored_record}")
        if not self._work.source.key:
            raise faults.error(
                f"this record was stored before with other values: {faults.difference(old, new)}.",
                "Without a key a file may only grow. Restore it, or save the new content under another name.",
                record,
            )
        delivery = self._history.commits[position - 1]
        assert isinstance(delivery, Delivery)
        raise faults.error(
            f"{faults.version(new)} twice, with {faults.difference(old, new)}. "
            f"The first was stored from {delivery.origin.path}, record {stored_record}.",
            faults.remedy,
            record,
        )
