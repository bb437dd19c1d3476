"""A source's commit log: what was delivered, refused, revoked and sealed, and which files hold the versions."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from replay_pipeline import clock
from replay_pipeline.project.times import MICROSECOND
from replay_pipeline.store.log import Entry, Log, Record

# Machines whose clocks are further apart than this do not just drift: one of them is wrong.
CLOCK_SKEW = timedelta(minutes=15)


class SourceSemantics(Record):
    """The settings that stored versions were read under. They are fixed by a source's first delivery."""

    kind: Literal["log", "dump"]
    key: list[str]
    tenant: str | None = None
    revision: str | None = None
    retracted: str | None = None
    precedence: str
    available: dict[str, str]
    delay: str
    timezone: str

    @property
    def identity(self) -> list[str]:
        """The stored columns that identify a row."""
        if not self.key:
            return ["_path", "_record"]
        return list(dict.fromkeys([self.tenant, *self.key] if self.tenant else self.key))

    @property
    def version(self) -> list[str]:
        """The stored columns that identify a version of a log."""
        return [*self.identity, self.revision or "_stated_at"] if self.key else self.identity

    @property
    def available_column(self) -> str | None:
        return self.available["column"] if self.available["rule"] == "column" else None

    def values(self, columns: Sequence[str]) -> list[str]:
        """The columns in which two deliveries of one version must agree."""
        aside = (*self.identity, self.available_column) if self.key else ()
        return [column for column in columns if column not in aside and not column.startswith("_")]


class ChangeSet(Record):
    """How the dump at one time differs from the dump before it. It replaces any earlier change set for that time."""

    time: datetime
    file: str | None = None


class Change(Entry):
    """A commit that may alter snapshots: none before `earliest`, and none at all where that is missing.

    `backdated` has the published partitions that it changed. Where it changed a join's answers, `backdated_joins` has
    each join's partitions, and `backdated_snapshots` those whose snapshot changed.
    """

    columns: dict[str, str]
    earliest: datetime | None = None
    backdated: list[str] = []
    backdated_snapshots: list[str] | None = None
    backdated_joins: dict[str, list[str]] | None = None
    changes: list[ChangeSet] = []

    @property
    def files(self) -> list[str]:
        return [each.file for each in self.changes if each.file]


class Origin(Record):
    """Which bytes came from where, and the time of the whole delivery where it has one."""

    path: str
    sha256: str
    size: int
    time: datetime | None = None
    time_given: bool = False
    commit: str | None = None
    etag: str | None = None


class Delivery(Change):
    kind: Literal["delivery"] = "delivery"
    origin: Origin
    meaning: SourceSemantics
    rows: int
    added: int
    versions: str | None = None
    repeats: str | None = None
    overlaps: bool = False
    deferred: bool = False

    @property
    def files(self) -> list[str]:
        return [*super().files, *filter(None, (self.versions, self.repeats))]


class Revocation(Change):
    """With `retry` the fault was not in the delivery, so `ingest` takes the same bytes or folder again."""

    kind: Literal["revocation"] = "revocation"
    revokes: list[int]
    reason: str
    author: str
    retry: bool | None = None


class Refusal(Entry):
    """`earliest` is where its gap begins; without one, every cutoff is in the gap.

    With a `problem_file`, `problem` holds no value from a row. `refusals.problem_of` gives the text to show.
    With `folder`, the origin is a folder whose files could not be listed.
    """

    kind: Literal["refusal"] = "refusal"
    origin: Origin
    problem: str
    listed: bool
    earliest: datetime | None = None
    problem_file: str | None = None
    folder: bool | None = None

    @property
    def files(self) -> list[str]:
        return [self.problem_file] if self.problem_file else []


class Seal(Entry):
    """Cutoffs that are about to be published, by partition key. From here on they count as published.

    `joins` has the stored definition of each join, by name, that is published with them and reads this source.
    """

    kind: Literal["seal"] = "seal"
    cutoffs: dict[str, datetime]
    tenants: list[str] | None = None
    joins: dict[str, str] = {}


Commit = Delivery | Revocation | Refusal | Seal


def reaches(commit: Commit, cutoff: datetime) -> bool:
    """Whether a commit may bear on a partition with this cutoff. `History.backdating` says whether it changed one."""
    if isinstance(commit, Seal):
        return False
    return isinstance(commit, Refusal) if commit.earliest is None else in_reach(commit.earliest, cutoff)


def in_reach(earliest: datetime | None, cutoff: datetime) -> bool:
    """Whether a change to the versions that are available from `earliest` on may alter what a cutoff sees."""
    return earliest is not None and earliest <= cutoff


def is_ahead(entry: Entry, now: datetime) -> bool:
    """Whether an entry comes from the future: either its writer's clock was wrong, or this machine's is."""
    return entry.at > now + CLOCK_SKEW


@cache
def commit_adapter() -> TypeAdapter[Commit]:
    return TypeAdapter(Annotated[Commit, Field(discriminator="kind")])


class SourceLog(Log[Commit]):
    """One source's log."""

    def stamp(self) -> datetime:
        """Never before a delivery that counts. Any other entry from the future is left behind."""
        now = clock.now()
        if not self.entries or not is_ahead(self.entries[-1], now):
            return super().stamp()
        binding = [*History(self.entries).live, *(entry for entry in self.entries if not is_ahead(entry, now))]
        return max([now, *(entry.at + MICROSECOND for entry in binding)])


class History:
    """A source's log up to a pin."""

    def __init__(self, commits: Sequence[Commit]) -> None:
        self.commits = commits

    @property
    def pin(self) -> int:
        return len(self.commits)

    @cached_property
    def deliveries(self) -> list[Delivery]:
        """Every accepted delivery, revoked ones too."""
        return [commit for commit in self.commits if type(commit) is Delivery]

    @cached_property
    def changes(self) -> list[Delivery | Revocation]:
        return [commit for commit in self.commits if type(commit) is Delivery or type(commit) is Revocation]

    @cached_property
    def refusals(self) -> list[Refusal]:
        """Every refusal that was not revoked, corrected ones too."""
        return [commit for commit in self.commits if type(commit) is Refusal and commit.position not in self.revoked]

    @cached_property
    def revoked(self) -> set[int]:
        return {position for commit in self.commits if type(commit) is Revocation for position in commit.revokes}

    @cached_property
    def barred(self) -> set[int]:
        """What was revoked and is not to be ingested again."""
        revocations = (commit for commit in self.commits if type(commit) is Revocation and not commit.retry)
        return {position for commit in revocations for position in commit.revokes}

    @cached_property
    def live(self) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.position not in self.revoked]

    @cached_property
    def sealed(self) -> dict[str, Seal]:
        """The newest seal of each partition."""
        return {key: commit for commit in self.commits if type(commit) is Seal for key in commit.cutoffs}

    @cached_property
    def cutoffs(self) -> dict[str, datetime]:
        """The cutoff with which each partition was sealed."""
        return {key: seal.cutoffs[key] for key, seal in self.sealed.items()}

    @cached_property
    def sealed_joins(self) -> dict[str, dict[str, Seal]]:
        """By partition, the newest seal that names each join."""
        found: dict[str, dict[str, Seal]] = {}
        for commit in self.commits:
            if type(commit) is Seal and commit.joins:
                for key in commit.cutoffs:
                    found.setdefault(key, {}).update(dict.fromkeys(commit.joins, commit))
        return found

    @cached_property
    def by_path(self) -> dict[str, list[Delivery | Refusal]]:
        """Everything that arrived at each path, oldest first."""
        found: dict[str, list[Delivery | Refusal]] = {}
        for commit in self.commits:
            if type(commit) is Delivery or type(commit) is Refusal:
                found.setdefault(commit.origin.path, []).append(commit)
        return found

    @cached_property
    def dumps(self) -> dict[datetime, Delivery]:
        """The dump in force at each time: of several, the one committed last."""
        return {delivery.origin.time: delivery for delivery in self.live if delivery.origin.time}

    @cached_property
    def version_files(self) -> list[tuple[Change, str]]:
        """The files of the versions that count, each with the commit that wrote it."""
        files: Iterable[tuple[Change, str | None]] = [(delivery, delivery.versions) for delivery in self.live]
        if self.meaning and self.meaning.kind == "dump":
            files = {each.time: (commit, each.file) for commit in self.changes for each in commit.changes}.values()
        return [(commit, file) for commit, file in files if file]

    @property
    def meaning(self) -> SourceSemantics | None:
        return self.deliveries[-1].meaning if self.deliveries else None

    def is_retried(self, commit: Commit) -> bool:
        return commit.position in self.revoked and commit.position not in self.barred

    def ahead(self, now: datetime) -> list[Delivery]:
        """The deliveries that count and come from the future. No entry is stamped before one, so the last tells."""
        if not self.commits or not is_ahead(self.commits[-1], now):
            return []
        return [delivery for delivery in self.live if is_ahead(delivery, now)]

    def received_by(self, moment: datetime) -> int:
        """The pin at a moment. An entry that a wrong clock stamped was there by the time of the next."""
        return next((commit.position for commit in reversed(self.commits) if commit.at <= moment), 0)

    def backdating(self, key: str, since: int, join: str | None = None) -> list[Delivery | Revocation]:
        """The commits after a pin that changed this published partition's snapshot, or the named join's answers."""
        found = {each.position: each for what in {None, join} for each in self._backdating.get((key, what), ())}
        return [found[position] for position in sorted(found) if position > since]

    def describe(self, commit: Delivery | Revocation) -> str:
        if isinstance(commit, Delivery):
            return commit.origin.path
        revoked = (self.commits[position - 1] for position in commit.revokes)
        paths = {each.origin.path for each in revoked if isinstance(each, Delivery | Refusal)}
        return f"the revocation of {', '.join(sorted(paths))}"

    @cached_property
    def _backdating(self) -> dict[tuple[str, str | None], list[Delivery | Revocation]]:
        """By partition and join. No join stands for the snapshot."""
        found: dict[tuple[str, str | None], list[Delivery | Revocation]] = {}
        for commit in self.changes:
            snapshots = commit.backdated if commit.backdated_snapshots is None else commit.backdated_snapshots
            for join, keys in [(None, snapshots), *(commit.backdated_joins or {}).items()]:
                for key in keys:
                    found.setdefault((key, join), []).append(commit)
        return found
