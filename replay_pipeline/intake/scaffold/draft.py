"""Draft a source's settings from a sample file, with a question for each setting that the data cannot decide."""

import re
import tempfile
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from replay_pipeline import clock, duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.commits.delta import enclosing_table
from replay_pipeline.intake.scaffold.deletions import refined
from replay_pipeline.intake.scaffold.roles import GuessedRoles, guess_roles
from replay_pipeline.intake.scaffold.sample_files import SampleFiles, files_like, without_dates
from replay_pipeline.intake.scaffold.samples import TABLE, Samples, load_samples
from replay_pipeline.intake.scaffold.shapes import Shape, find_shape
from replay_pipeline.intake.scaffold.versioned import delta_versions, git_versions, starting_at
from replay_pipeline.wording import count, format_list

_LONGEST_BACKFILL = timedelta(days=1000)


@dataclass(frozen=True)
class SourceDraft:
    name: str
    settings: dict[str, Any]  # as under [sources.NAME]; None stands for one that is not set
    questions: dict[str, str]  # by the setting that answers each
    warnings: list[str]
    files: int
    start: date
    end: date | None


def draft_source(sample: Path, root: Path, encoding: str) -> SourceDraft:
    with duck.shared() as db, tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        if table := enclosing_table(sample / "_"):
            files, sample = delta_versions(table, root, Path(scratch)), table
        else:
            files = files_like(sample, root)
        shape, samples, roles = _examine(db, files, {} if encoding == "utf-8" else {"encoding": encoding})
        if not (files.available or roles.available or files.files[1:]):
            committed = git_versions(files, Path(scratch))
            with suppress(InputError):
                found = (
                    _examine(db, committed, {} if encoding == "utf-8" else {"encoding": encoding})
                    if committed.available
                    else None
                )
                if found and found[2].key:
                    files, (shape, samples, roles) = committed, found
        if files.available in ("git", "delta"):
            roles.available = roles.revision = None
        days = [time.date() for time in files.times]
        if roles.available:
            day = f"least({duck.name(roles.available)}::DATE, DATE '{date.max}')"
            days = [*filter(None, duck.row(db, f"SELECT min({day}), max({day}) FROM {TABLE}"))]
    if files.available == "git" and samples.refused:
        files = starting_at(files, max(samples.refused) + 1, "Some older commits cannot be read")
        days, samples.refused = [time.date() for time in files.times], {}
    return _drafted(_source_name(sample), files, shape, samples, roles, days)


def _examine(db: duck.Connection, files: SampleFiles, given: dict[str, Any]) -> tuple[Shape, Samples, GuessedRoles]:
    """A query that turns out not to read the sample is given up."""

    def under(shape: Shape) -> tuple[Shape, Samples, GuessedRoles]:
        samples = load_samples(db, files, shape.settings)
        return shape, samples, guess_roles(db, samples, files.available is not None, shape.roles, shape.labels)

    shape = find_shape(files, given)
    try:
        found = under(shape)
    except InputError as error:
        if "query" not in shape.settings:
            raise
        question = f"It seems to need a query, but the one that was tried failed: {error.problem}"
        found = under(Shape({name: each for name, each in shape.settings.items() if name != "query"}, (question,)))
    for _ in range(2):
        if not (better := refined(db, *found)):
            break
        try:
            found = under(better)
        except InputError:
            return under(found[0])
    return found


def _drafted(
    name: str, files: SampleFiles, shape: Shape, samples: Samples, roles: GuessedRoles, days: list[date]
) -> SourceDraft:
    looks_whole = roles.is_stacked if roles.available else not roles.revision and roles.recurring is not False
    is_dump = bool(roles.key) and shape.roles.get("kind", "dump" if looks_whole else "log") == "dump"
    is_dump |= files.available in ("git", "delta")
    available = {"column": roles.available} if roles.available else files.available or "receipt"
    has_parts = is_dump and (files.has_parts or (bool(roles.available and files.files[1:]) and not files.available))
    if available == "receipt" and files.files[1:]:  # each would be taken for the next dump
        is_dump = False
    settings = {
        "path": files.path,
        "kind": "dump" if is_dump else "log",
        "key": roles.key or (list(samples.columns) if is_dump else None),
        "available": available,
        "parts": has_parts or None,
        **files.settings,
        "revision": roles.revision,
        "retracted": roles.retracted,
        "tenant": roles.tenant,
        "event_time": roles.event_time,
        "query": shape.settings.get("query"),
    }
    questions = {
        "available": f"Which stage makes a row usable? {_about_availability(roles, files)}",
        "revision": f"Who assigns revisions? {_about_revisions(roles, is_dump)}",
        "key": f"What identifies a row? {_about_key(roles)}",
        "kind": (
            f"Is each {'availability' if roles.available else 'file'} the whole table? {_about_kind(roles, is_dump)}"
        ),
    }
    questions |= (
        {"parts": "Do the files of one time make one table together? The draft assumes so."} if has_parts else {}
    )
    questions |= {"query": " ".join(shape.questions)} if shape.questions else {}
    refused = [f"{files.files[position].name!r} will be refused: {why}" for position, why in samples.refused.items()]
    warnings = [*samples.warnings, *refused, *roles.warnings, *files.warnings]
    if "timestamp" in samples.columns.values() or re.search("%H[^Z]*$", str(files.available)):
        warnings.append("Times without an offset are read as UTC. If they are local, set timezone under [project].")
    today = clock.now().date()
    first, last = min([*days, today]), min(max(days, default=today), today)
    if last - first > _LONGEST_BACKFILL:
        warnings.append(f"The data goes back to {first}. To keep the first backfill short, start is later than that.")
        first = last - _LONGEST_BACKFILL
    end = last if last < today - timedelta(days=1) else None
    return SourceDraft(name, settings | samples.settings, questions, warnings, len(files.files), first, end)


def as_name(words: str, otherwise: str) -> str:
    """
    >>> as_name("2026 Größen (final)", "data"), as_name("日本", "data")
    ('grossen_final', 'data')
    """
    plain = unicodedata.normalize("NFKD", words.casefold()).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", plain)).lstrip("0123456789_") or otherwise


def _source_name(sample: Path) -> str:
    """A name that needs no quotes in SQL."""
    stems = [sample.name.partition(".")[0], *(folder.name for folder in sample.parents[:4] if "=" not in folder.name)]
    names = (as_name(re.sub(r"(?i)part[-_]?\d.*|\d+-of-\d+", "", without_dates(stem)), "") for stem in stems)
    name = next(filter(None, names), "data")
    return f"{name}_data" if duck.is_keyword(name) or name in ("previous", "past", "history", "run") else name


def _about_availability(roles: GuessedRoles, files: SampleFiles) -> str:
    later = 'If rows reach you later than that, add the lag, as in delay = "1d", or backfills will see them too early.'
    if roles.available:
        return f"The draft takes {roles.available}, for its name. {later}"
    if files.available in ("git", "delta"):
        return f"The draft takes the time of each commit. {later}"
    if files.available:
        return f"The draft takes the date in the file's name, which may be earlier than its arrival. {later}"
    events = f" {format_list(roles.times)} may say when things happened, not when you knew them." if roles.times else ""
    return (
        f"Nothing in the file says, so the draft takes the time of `replay ingest`, and history begins today.{events} "
        'If a column does tell when each row became known, set available = { column = "..." }, kind = "log" and an '
        'earlier start. For a table that holds at all times, such as a list of countries, set available = "always".'
    )


def _about_revisions(roles: GuessedRoles, is_dump: bool) -> str:
    if roles.revision:
        return (
            f"The draft trusts {roles.revision}: the highest wins, even if it arrives first. If several systems number "
            'independently, set precedence = "availability".'
        )
    if is_dump:
        return "The draft assumes nobody does: a row is corrected by the next file that has other values for it."
    if not roles.key:
        return "The draft assumes nobody does: without a key, rows are added and never corrected."
    return (
        "The draft assumes nobody does: of the rows with one key, the last to become available wins. If the sender "
        'numbers its corrections, name that column, as in revision = "version".'
    )


def _about_key(roles: GuessedRoles) -> str:
    if not roles.key:
        repeats = f"{count(roles.repeats, 'row')} of the sample with the same {' + '.join(roles.nearest)} as another"
        return (
            f"The draft found no key{f' ({repeats})' if roles.repeats else ''}, so each record is a row of its own "
            'and none replaces another. If some should, set key = ["..."], and on_conflict = "last" for repeats.'
        )
    key = " + ".join(roles.key)
    if roles.repeats:
        return (
            f"The draft takes {key}, so that the sample has {count(roles.repeats, 'later version')}, each replacing "
            "an earlier row. If they are separate things, add the column that tells them apart."
        )
    return f"The draft takes {key}, which is unique in the sample. Check that it always is."


def _about_kind(roles: GuessedRoles, is_dump: bool) -> str:
    if not is_dump:
        return (
            "The draft says no: a row that a later file lacks stays. If a missing row was deleted, "
            f'set kind = "dump"{"" if roles.key else " and a key"}.'
        )
    reason = ", since they repeat each other's keys" if roles.recurring or roles.is_stacked else ""
    return (
        f"The draft says yes{reason}: a row that a later file lacks is retracted. If files hold only new or changed "
        'rows, set kind = "log".'
    )
