"""The digest of a table: docs/store.md specifies it. It detects accidents; it is not a signature.

A row's hash is the MD5 of its values' text, because DuckDB's `hash()` changes between versions.
"""

from dataclasses import dataclass

from replay_pipeline import duck
from replay_pipeline.digest.encoding import digest_from, encode_row


@dataclass(frozen=True)
class Digest:
    """`total` is the sum of the rows' hashes."""

    value: str
    rows: int
    total: int = 0


class Digester:
    """Digests tables that have the columns of one query.

    The digest is built on the sum of the rows' hashes, so a caller that tracks rows as they come and go can keep
    that sum itself and `finish` it.
    """

    def __init__(self, db: duck.Connection, query: str | duck.Relation) -> None:
        relation = db.sql(query) if isinstance(query, str) else query
        self._schema, encoded = encode_row(dict(zip(relation.columns, relation.types, strict=True)))
        self.row_hash = f"md5_number({encoded})"

    @staticmethod
    def halves(row_hash: str) -> str:
        """The two 64-bit halves of a row's hash, as the columns `_low` and `_high`."""
        return f"({row_hash} & {2**64 - 1}::UHUGEINT)::UBIGINT AS _low, ({row_hash} >> 64)::UBIGINT AS _high"

    def of(self, db: duck.Connection, table: str) -> Digest:
        return self.from_sums(*duck.row(db, self.sums(table)))

    def sums(self, table: str) -> str:
        """The query whose one row `from_sums` takes."""
        hashes = f"SELECT {self.halves('_hash')} FROM (SELECT {self.row_hash} AS _hash FROM {table})"
        return f"SELECT count(*), sum(_low), sum(_high) FROM ({hashes})"

    def from_sums(self, rows: int, low: int | None, high: int | None) -> Digest:
        return self.finish(rows, (low or 0) + ((high or 0) << 64))

    def finish(self, rows: int, total: int) -> Digest:
        return Digest(digest_from(self._schema, rows, total), rows, total % 2**128)
