"""Draft a source from a sample file: the settings that the samples prove, and a question for each of the others."""

import re
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.commits.delta import enclosing_table
from replay_pipeline.intake.reading import queries
from replay_pipeline.intake.scaffold import roles
from replay_pipeline.intake.scaffold.readings import reading_questions
from replay_pipeline.intake.scaffold.roles import Roles
from replay_pipeline.intake.scaffold.sample_files import SampleFiles, files_like, without_dates
from replay_pipeline.intake.scaffold.samples import Samples
from replay_pipeline.intake.scaffold.shapes import Shape, find_shape
from replay_pipeline.intake.scaffold.versioned import delta_versions, git_versions
from replay_pipeline.project.columns import TIME_TYPES
from replay_pipeline.project.questions import Answer, Question
from replay_pipeline.project.times import MICROSECOND, format_time
from replay_pipeline.wording import count


@dataclass(frozen=True)
class SourceDraft:
    name: str
    settings: dict[str, Any]  # as under [sources.NAME]. Those that a question's answers name are not written
    questions: list[Question]
    notes: list[str]
    reads: str
    days: list[date]  # on which rows became available, under any answer
    headers: Mapping[str, str] = field(default_factory=dict)  # of each column, in the sample


def draft_source(sample: Path, root: Path, encoding: str) -> SourceDraft:
    given = {} if encoding == "utf-8" else {"encoding": encoding}
    with duck.shared() as db, tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        if table := enclosing_table(sample / "_"):
            files, sample = delta_versions(table, root, Path(scratch)), table
        else:
            files = files_like(sample, root)
        shape = find_shape(files, given)
        if not (files.available or files.names[1:] or shape.proven):
            with suppress(InputError):  # the newest commit may have a fault that the file no longer has
                committed = git_versions(files, sample, Path(scratch))
                if committed.available:
                    return _drafted(source_name(sample), Samples(db, committed, find_shape(committed, given)))
        try:
            samples = Samples(db, files, shape)
        except InputError as error:
            if not any(shape.tables):
                raise
            note = f"It seems to need a query, but the one that was tried failed: {error.problem}"
            samples = Samples(db, files, Shape(shape.settings, shape.rivals, texts=shape.texts, notes=[note]))
        return _drafted(source_name(sample), samples)


def draft_table(sample: Path, root: Path, encoding: str, types: Mapping[str, str]) -> SourceDraft:
    """For files that hold a warehouse's table as it is, with no row taken out and no column added.

    `types` are known, by a column's name in lower case. A time has a zone only if its cells do.
    """
    with duck.shared() as db:
        found = find_shape(files := files_like(sample, root), {} if encoding == "utf-8" else {"encoding": encoding})
        samples = Samples(db, files, Shape(found.settings, found.rivals, texts=found.texts))
        columns, formats = samples.settings["columns"], samples.settings.get("formats", {})
        for name in columns:
            if stated := types.get(samples.headers[name].lower()):
                columns[name] = stated
                formats.pop(name if stated not in TIME_TYPES else None, None)
            elif columns[name] == "timestamp" and samples.fit({"columns": columns | {name: "timestamp_ntz"}}):
                columns[name] = "timestamp_ntz"
        return _drafted(source_name(sample), samples, is_table=True)


def _drafted(name: str, samples: Samples, *, is_table: bool = False) -> SourceDraft:
    files, shape = samples.files, samples.shape
    samples.load()
    found = Roles(samples.db, samples.settings["columns"], shape.proven)
    if is_table:
        found.marks, found.gappy = {}, []
    proven = dict(shape.proven)
    if not proven and (files.available == ["delta"] or (files.available == ["git"] and not found.arrivals)):
        proven = {"kind": "dump", "available": files.available[0]}
    keys = _with_added_columns(samples, found, found.keys(proven))

    questions = [] if proven else [roles.kind_question(), found.about_available(list(_other_times(files)))]
    questions.append(roles.key_question(keys, may_have_none=not proven))
    if found.revisions and not proven:
        questions.append(found.about_revision())
    if found.marks:
        questions.append(found.about_retracted())
    if files.has_parts and not proven:
        answers = [Answer({"parts": True}, "yes"), Answer({"parts": False}, "no, each is the whole table")]
        questions.append(Question("parts", "For a dump: do the files of one time make one table together?", answers))
    questions += reading_questions(samples)

    settings = {"path": files.path, **proven, **shape.query(shape.checked), **samples.settings}
    if files.lost:
        settings["since"] = format_time(files.times[0] + MICROSECOND)
    available = proven.get("available")
    days = [day for span in found.times.values() for day in span]
    if shape.proven:
        days = list(found.times.get(shape.proven["available"]["column"], ()))
    else:
        days = [time.date() for time in files.times] + ([] if available else days)
    if files.available[1:] or len(shape.tables) > 1 or any(each.about == "formats" for each in questions):
        days += [day.replace(month=1, day=1) for day in days]  # day and month may be the other way round
    reads = f"{files.path} ({count(len(files.names), 'version' if files.has_commits else 'file')})"
    notes = list(dict.fromkeys(_notes(samples, available)))
    return SourceDraft(name, settings, questions, notes, reads, days, samples.headers)


def _with_added_columns(samples: Samples, found: Roles, keys: dict[tuple[str, ...], str]) -> dict[tuple[str, ...], str]:
    """Have the query add the columns that some answer needs. Returns the keys, in terms of those."""
    flags = found.flags({name: queries.name(header) for name, header in samples.headers.items()})
    parts = {name: f"{name}_or_none" for key in keys for name in key if name in found.gappy}
    samples.shape.added |= flags | {added: queries.filled(samples.headers[name]) for name, added in parts.items()}
    columns = samples.settings["columns"] | dict.fromkeys(flags, "boolean") | dict.fromkeys(parts.values(), "text")
    samples.settings["columns"], offered = columns, dict[tuple[str, ...], str]()
    for key, evidence in keys.items():
        own = {parts.get(name, name) for name in (*samples.shape.labels, *key)}
        offered.setdefault(tuple(name for name in columns if name in own), evidence)
    return offered


def _other_times(files: SampleFiles) -> Iterator[Answer]:
    for rule in files.available:
        if rule == "git":
            yield Answer({"available": rule}, f"for a dump: the time of each of {count(len(files.names), 'commit')}")
        else:
            yield Answer({"available": rule}, "the date in the name; too early if it is the period that a file covers")
    yield roles.RECEIPT
    if not (files.available or files.names[1:]):
        yield Answer({"available": "always"}, "for a dump that holds at all times, such as a list of countries")


def _notes(samples: Samples, available: object) -> Iterator[str]:
    files, shape = samples.files, samples.shape
    yield from (*shape.notes, *samples.notes)
    is_changed = shape.checked or shape.added
    checked = {at: samples.error_in(at, shape.query(shape.checked)) for at in samples.read if is_changed}
    for position, error in (samples.refused | checked).items():
        if error:
            name = Path(files.names[position]).name
            shown = f"The commit of {format_time(files.times[position])}" if files.has_commits else repr(name)
            yield f"{shown} will be refused: {error.problem} `replay ingest --dry-run` shows what to do."
    if files.lost:
        yield f"Versions before {files.lost} were vacuumed, so since leaves them out."
    if available and not shape.proven:
        yield 'Each commit is the whole table at its own time. If it reached you later, add a delay = "6h".'
    if {"timestamp", "timestamp_ntz"} & {*samples.settings["columns"].values()} or "%H" in str(files.available):
        yield "Times without an offset count as UTC. If they are local, set timezone under [project]."


def as_name(words: str, otherwise: str) -> str:
    """
    >>> as_name("2026 Größen (final)", "data"), as_name("日本", "data")
    ('grossen_final', 'data')
    """
    plain = unicodedata.normalize("NFKD", words.casefold()).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", plain)).lstrip("0123456789_") or otherwise


def source_name(sample: Path) -> str:
    stems = [sample.name.partition(".")[0], *(folder.name for folder in sample.parents[:4] if "=" not in folder.name)]
    found = (as_name(re.sub(r"(?i)part[-_]?\d.*|\d+-of-\d+", "", without_dates(stem)), "") for stem in stems)
    return unquoted(next(filter(None, found), "data"))


def unquoted(name: str) -> str:
    """A name that needs no quotes in SQL."""
    return f"{name}_data" if duck.is_keyword(name) or name in ("previous", "past", "history", "run") else name
