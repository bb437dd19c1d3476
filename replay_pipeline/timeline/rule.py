"""The as-of rule: which version of an identity is the known one, from when and until when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from replay_pipeline import duck
from replay_pipeline.project.times import microseconds
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.history import History, Meaning
from replay_pipeline.timeline.versions import may_overlap, versions

FOREVER = 2**63 - 1


@dataclass(frozen=True)
class Versions:
    """Stored versions, as a query, with what it takes to rank them. Without a `meaning` there are none."""

    query: str
    meaning: Meaning | None
    columns: Mapping[str, str]
    may_overlap: bool = True

    @classmethod
    def of(
        cls, blobs: Blobs, history: History, columns: Mapping[str, str], tenants: Sequence[str] | None
    ) -> "Versions":
        return cls(versions(blobs, history, columns), history.meaning, columns, may_overlap(history)).within(tenants)

    def within(self, tenants: Sequence[str] | None) -> "Versions":
        if tenants is None or not (self.meaning and self.meaning.tenant):
            return self
        query = f"SELECT * FROM ({self.query}) WHERE {in_scope(self.meaning.tenant, tenants)}"
        return Versions(query, self.meaning, self.columns, self.may_overlap)

    @property
    def identity(self) -> list[str]:
        return self.meaning.identity if self.meaning else ["_record"]

    def intervals(self, until: datetime | None = None) -> str:
        """Each version that is ever the known one, with `_known_from` and `_known_to` (exclusive) in microseconds.

        A version is known from its availability until the first availability of any version that outranks it.
        Retractions are among the rows. With `until`, what becomes available later is left out.
        """
        return f"FROM ({self._outranked(until)}) WHERE _known_from < _known_to"

    def lifetimes(self) -> str:
        """Each version but the retractions, with its interval, which may be empty, and `_replaced_at`.

        That is when a version other than a retraction outranks it. Between the two, it is the one that is retracted.
        """
        replaced = self._first_outranking("NOT _retracted") if self.can_retract else "_known_to"
        return f"FROM ({self._outranked(None, f', {replaced} AS _replaced_at')}) WHERE NOT _retracted"

    @property
    def can_retract(self) -> bool:
        return self.meaning is not None and (self.meaning.kind == "dump" or self.meaning.retracted is not None)

    def known(self, cutoff: datetime) -> str:
        """The snapshot at a cutoff, with its bookkeeping and in no order."""
        return f"SELECT * FROM ({self.intervals(cutoff)}) WHERE {known_at(microseconds(cutoff))} AND NOT _retracted"

    def snapshot(self, cutoff: datetime) -> str:
        return f"SELECT {duck.names(self.columns)} FROM ({self.known(cutoff)}) ORDER BY {duck.names(self.identity)}"

    def distinct(self) -> str:
        """Every version once, those that never won included."""
        if not self._overlapping:
            return self.query
        return self._first_of_equals(self.query, "_available_at, _delivery, _record")

    def ranking(self, direction: str) -> str:
        """An ORDER BY list that ranks the versions of one identity. No two of them tie."""
        order = ["_stated_at"]
        if self.meaning and self.meaning.kind == "log" and self.meaning.revision:
            by_revision = self.meaning.precedence == "revision"
            order = [self.meaning.revision] if by_revision else ["_stated_at", self.meaning.revision]
        if self._overlapping:
            order += ["_delivery", "_record"]
        return ", ".join(f"{duck.name(column)} {direction}" for column in order)

    @property
    def _overlapping(self) -> bool:
        return self.may_overlap and self.meaning is not None and self.meaning.kind == "log"

    def _outranked(self, until: datetime | None, more: str = "") -> str:
        return f"""
            SELECT *, epoch_us(_available_at) AS _known_from, {self._first_outranking()} AS _known_to{more}
            FROM ({self._settled()}) WHERE {f"_available_at <= {duck.instant(until)}" if until else "true"}
        """

    def _first_outranking(self, condition: str = "true") -> str:
        return f"""coalesce(min(CASE WHEN {condition} THEN epoch_us(_available_at) END) OVER (
            PARTITION BY {duck.names(self.identity)} ORDER BY {self.ranking("DESC")}
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), {FOREVER})"""

    def _settled(self) -> str:
        """Of several deliveries of one version, the later wins from its own availability, and equal ones are one."""
        if not (self.meaning and self._overlapping):
            return self.query
        standing = f"""
            SELECT * FROM ({self.query})
            QUALIFY coalesce(_available_at < min(_available_at) OVER (
                PARTITION BY {duck.names(self.meaning.version)} ORDER BY _delivery DESC, _record DESC
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
        """
        return self._first_of_equals(standing, "_delivery, _record")

    def _first_of_equals(self, query: str, order: str) -> str:
        assert self.meaning is not None
        window = f"(PARTITION BY {duck.names(self.meaning.version)} ORDER BY {order})"
        values = map(duck.name, ["_retracted", *self.meaning.values(list(self.columns))])
        differs = " OR ".join(f"{value} IS DISTINCT FROM lag({value}) OVER earlier" for value in values)
        return f"SELECT * FROM ({query}) WINDOW earlier AS {window} QUALIFY {differs}"


def known_at(moment: int | str) -> str:
    """Whether an interval holds at a time in microseconds. Cutoffs are inclusive."""
    return f"(_known_from <= {moment} AND {moment} < _known_to)"


def in_scope(tenant_column: str, tenants: Sequence[str]) -> str:
    return f"{duck.name(tenant_column)}::VARCHAR IN ({', '.join(map(duck.text, tenants))})"
