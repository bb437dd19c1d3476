"""Draft a source's settings from a sample file, with a question for each setting that the data cannot decide."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from replay_pipeline import clock, duck
from replay_pipeline.intake.scaffold.roles import GuessedRoles, guess_roles
from replay_pipeline.intake.scaffold.sample_files import SampleFiles, files_like, without_dates
from replay_pipeline.intake.scaffold.samples import TABLE, load_samples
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
    siblings, today = files_like(sample, root), clock.now().date()
    with duck.connect() as db:
        samples = load_samples(db, sample, siblings.files, encoding)
        roles = guess_roles(db, samples, dated=siblings.pattern is not None)
        name = _source_name(db, sample)
        available: object = {"filename": siblings.pattern} if siblings.pattern else "receipt"
        days = [time.date() for time in siblings.times]
        if roles.available:
            available, day = {"column": roles.available}, f"{duck.name(roles.available)}::DATE"
            days = [*filter(None, duck.row(db, f"SELECT min({day}), max({day}) FROM {TABLE}"))]
    is_dump = bool(roles.key) and not (roles.available or roles.revision) and roles.recurring is not False
    settings = {
        "path": siblings.path,
        "kind": "dump" if is_dump else "log",
        "key": roles.key or None,
        "available": available,
        "revision": roles.revision,
        "tenant": roles.tenant,
        "event_time": roles.event_time,
    }
    questions = {
        "available": f"Which stage makes a row usable? {_about_availability(roles, siblings)}",
        "revision": f"Who assigns revisions? {_about_revisions(roles, is_dump)}",
        "key": f"What identifies a row? {_about_key(roles)}",
        "kind": f"Is each file the whole table? {_about_kind(roles, is_dump)}",
    }
    warnings = samples.warnings + roles.warnings
    if "timestamp" in samples.columns.values() or re.search("%H[^Z]*$", siblings.pattern or ""):
        warnings.append("Times without an offset are read as UTC. If they are local, set timezone under [project].")
    first, last = min([*days, today]), min(max(days, default=today), today)
    if last - first > _LONGEST_BACKFILL:
        warnings.append(f"The data goes back to {first}. To keep the first backfill short, start is later than that.")
        first = last - _LONGEST_BACKFILL
    end = last if last < today - timedelta(days=1) else None
    return SourceDraft(name, settings | samples.settings, questions, warnings, len(siblings.files), first, end)


def as_name(words: str, otherwise: str) -> str:
    """
    >>> as_name("2026 Größen (final)", "data"), as_name("日本", "data")
    ('grossen_final', 'data')
    """
    plain = unicodedata.normalize("NFKD", words.casefold()).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", plain)).lstrip("0123456789_") or otherwise


def _source_name(db: duck.Connection, sample: Path) -> str:
    """A name that needs no quotes in SQL."""
    name = as_name(without_dates(sample.name).partition(".")[0], as_name(without_dates(sample.parent.name), "data"))
    keywords = duck.rows(db, "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
    return f"{name}_data" if (name,) in keywords or name in ("previous", "past", "history", "run") else name


def _about_availability(roles: GuessedRoles, siblings: SampleFiles) -> str:
    later = 'If rows reach you later than that, add the lag, as in delay = "1d", or backfills will see them too early.'
    if roles.available:
        return f"The draft takes {roles.available}, for its name. {later}"
    if siblings.pattern:
        return f"The draft takes the date in the file's name, which may be earlier than its arrival. {later}"
    events = f" {format_list(roles.times)} may say when things happened, not when you knew them." if roles.times else ""
    return (
        f"Nothing in the file says, so the draft takes the time of `replay ingest`, and history begins today.{events} "
        'If a column does tell when each row became known, set available = { column = "..." }, kind = "log" and an '
        "earlier start."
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
    reason = ", since the files repeat each other's keys" if roles.recurring else ""
    return (
        f"The draft says yes{reason}: a row that a later file lacks is retracted. If files hold only new or changed "
        'rows, set kind = "log".'
    )
