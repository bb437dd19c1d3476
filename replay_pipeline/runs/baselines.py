"""Compare the value of an asset that a user already has with its original. The first one seen is the original."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from replay_pipeline.compute.checks import SAMPLE_ROWS
from replay_pipeline.compute.sandbox import Rows, Sandbox
from replay_pipeline.compute.values import rows_of, without
from replay_pipeline.errors import BuildError, DamageError, suggest
from replay_pipeline.options import author
from replay_pipeline.runs.builder import output_content
from replay_pipeline.runs.differences import compare
from replay_pipeline.runs.libraries import libraries
from replay_pipeline.runs.outcomes import CauseFound
from replay_pipeline.store import Store, outputs
from replay_pipeline.store.baselines import BaselineEntry, BaselineLog, baseline_log
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.ledger import Cause, Status
from replay_pipeline.wording import format_list

_STAMPS = {"at", "position", "previous", "author"}


@dataclass(frozen=True)
class Subject:
    """An asset, and how to compare it. `optional` has the names that were given for several assets at once."""

    asset: Sequence[str]
    key: Sequence[str] = ()
    ignore: Sequence[str] = ()
    optional: Sequence[str] = ()


@dataclass(frozen=True)
class Seen:
    """`code_version` is of the code that made the value. `version` is the newest that the caller has heard of.
    `built` is false where nothing shows that the partition was ever built."""

    partition: str | None
    value: object
    code_version: str | None = None
    version: int = 0
    built: bool = True


@dataclass
class Comparison:
    """`digest` is of the rows just read; `version` and `published_digest` are of the original."""

    status: Status
    version: int | None = None
    published_digest: str | None = None
    digest: str | None = None
    causes: list[Cause] = field(default_factory=list)
    explanation: list[str] = field(default_factory=list)
    sample: pa.Table | None = None
    error: str | None = None

    @property
    def passed(self) -> bool:
        return self.status in ("published", "match", "restated")


def check(store: Store, sandbox: Sandbox, subject: Subject, seen: Seen) -> Comparison:
    """Raises BuildError where the value cannot be compared."""
    with sandbox.contained():
        rows, names = rows_of(sandbox, seen.value, subject.ignore)
    notes = list(_unused(subject, names))
    try:
        comparison = _Check(store, sandbox, subject, seen, rows).commit([n for n in names if n in subject.ignore])
    except DamageError as error:
        return Comparison("mismatch", causes=["storage_damaged"], explanation=[error.problem])
    comparison.explanation += notes
    return comparison


def _unused(subject: Subject, names: list[str]) -> Iterator[str]:
    for option, given in (("key", subject.key), ("ignore", subject.ignore)):
        for name in given:
            if names and name not in names:
                if name not in subject.optional:
                    raise BuildError(f"`{option}` names {name!r}, which is not a column.", suggest(name, names))
                yield f"`{option}` names {name!r}, which is not a column of this asset."


class _Check:
    def __init__(self, store: Store, sandbox: Sandbox, subject: Subject, seen: Seen, rows: Rows) -> None:
        self._store = store
        self._sandbox = sandbox
        self._subject = subject
        self._seen = seen
        self._rows = rows
        self._digest = sandbox.digest(rows).value

    def commit(self, ignored: list[str]) -> Comparison:
        """The loser of a race compares again, with what the winner recorded."""
        self._store.ensure()
        log = baseline_log(self._store.files, self._subject.asset, self._seen.partition)
        while True:
            comparison = self._compared(log)
            entry = BaselineEntry(
                at=log.stamp(),
                asset=[*self._subject.asset],
                partition=self._seen.partition,
                status=comparison.status,
                version=comparison.version,
                digest=self._digest,
                rows=len(self._rows.table),
                columns=self._rows.columns,
                ignored=ignored,
                file=None if comparison.status == "match" else self._kept(),
                code_version=self._seen.code_version,
                causes=comparison.causes,
                libraries=libraries(),
                author=author(),
            )
            if log.entries and log.entries[-1].model_dump(exclude=_STAMPS) == entry.model_dump(exclude=_STAMPS):
                return comparison
            if log.append(entry):
                return comparison

    def _kept(self) -> str:
        content = output_content(self._sandbox, self._rows, self._digest)
        file = name_for("outputs", content, ".parquet")
        self._store.blobs.put(file, content)
        return file

    def _compared(self, log: BaselineLog) -> Comparison:
        original = next(reversed(log.versions()), None)
        expected = max([self._seen.version, *(entry.version for entry in log.entries)])
        if expected > (original.version if original else 0):
            problem = f"Version {expected} was recorded for this partition, and the store no longer has it."
            return Comparison("mismatch", expected, None, self._digest, ["storage_damaged"], [problem])
        if original:
            return self._against(original, log)
        # A query for a partition that was never written gives no rows, and no error.
        if not self._seen.built and not len(self._rows.table):
            raise BuildError("it has no rows, and was never materialized.", "Materialize it; that is its original.")
        return Comparison("published", 1, self._digest, self._digest)

    def _against(self, original: BaselineEntry, log: BaselineLog) -> Comparison:
        comparison = Comparison("match", original.version, original.digest, self._digest)
        left_out = [name for name in original.columns if name in self._subject.ignore]
        findings: list[CauseFound] = []
        try:
            content = self._store.blobs.read(original.file or "")
        except DamageError as error:
            findings.append(("storage_damaged", error.problem))
            if original.digest != self._digest and not left_out:
                findings += self._causes(original, log)
        else:
            if original.digest != self._digest and not self._both_empty(original):
                stored = Rows(outputs.decode(self._sandbox.db, content, original.columns), original.columns)
                old = without(stored, left_out)
                if not left_out or self._sandbox.digest(old).value != self._digest:
                    findings += self._causes(original, log)
                    with self._sandbox.contained():
                        found = compare(self._sandbox.db, old, self._rows, self._subject.key, SAMPLE_ROWS)
                    comparison.sample, comparison.explanation = found.table, [found.summary]
        if left_out:
            comparison.explanation.append(f"The original is compared without {format_list(left_out)}, now in `ignore`.")
        if findings:
            comparison.status, comparison.causes = "mismatch", sorted({cause for cause, _ in findings})
            comparison.explanation[:0] = [text for _, text in findings]
        return comparison

    def _both_empty(self, original: BaselineEntry) -> bool:
        """An empty partition has no columns until another has made its table, and then it has that table's."""
        return not (original.rows or len(self._rows.table) or (original.columns and self._rows.columns))

    def _causes(self, original: BaselineEntry, log: BaselineLog) -> Iterator[CauseFound]:
        """The asset cannot be run again here, so its code_version is the only evidence."""
        before, now = original.code_version, self._seen.code_version
        if unseen := [name for name in original.ignored if name in self._rows.columns]:
            yield (
                "undetermined",
                f"The original was taken with {format_list(unseen)} in `ignore`, and lacks those values.",
            )
        if before is None or now is None:
            yield "undetermined", "Without a code_version on both materializations, nothing tells why they differ."
        elif before == now:
            yield "undetermined", f"The code_version is still {now!r}. Its inputs, a clock or chance may be why."
        else:
            yield "code_changed", f"The code_version went from {before!r} to {now!r}."
            if any(entry.status == "match" and entry.code_version == now for entry in log.entries[original.position :]):
                yield "undetermined", f"But {now!r} has also given the original's rows, so something else moved too."
