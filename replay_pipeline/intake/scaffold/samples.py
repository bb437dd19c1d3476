"""Find one set of settings that reads a sample and the files beside it, and load their rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.reading import dates, infer_settings
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.incoming_view import ReadRequest
from replay_pipeline.intake.reading.inference import open_table
from replay_pipeline.intake.reading.raw import ReadError, Scratch
from replay_pipeline.intake.reading.reader import input_cells, raising_input_errors, read_cells
from replay_pipeline.intake.reading.reshaping import guarded
from replay_pipeline.intake.scaffold.sample_files import UTC, SampleFiles
from replay_pipeline.intake.scaffold.shapes import Shape
from replay_pipeline.project.sources import ReadSettings

Settings = dict[str, Any]
Cells = set[tuple[str | None, str | None]]  # a column's values, each after the first value of its row
TABLE = "samples"  # their rows, where `_file` numbers the times that they are from
_WIDER = {"integer": "float", "date": "timestamp"}
_COMPARED_ROWS = 20_000
_NEARLY_ALL = 0.95


class Samples:
    """`settings` read the files at the positions `read`, and `refused` has the error of each other one."""

    def __init__(self, db: duck.Connection, files: SampleFiles, shape: Shape) -> None:
        self.db, self.files, self.shape = db, files, shape
        self._infer()
        for position in files.chosen():
            self._take_in(position)

    def _infer(self) -> None:
        files = self.files
        inferred = infer_settings(files.fetch(files.own), self._given(), files.names[files.own], self.shape.texts)
        self.settings, self.notes, self.headers = inferred.proposal, inferred.warnings, inferred.headers
        self.rivals = self.shape.rivals | inferred.rivals
        # The columns that a file lacks while it has other headers, and those that stand in each one's place.
        self.unmatched: dict[str, list[str]] = {}
        self.read, self.refused = [files.own], dict[int, ReadError]()
        if error := self.error_in(files.own):
            if not self._is_new_odd_row(error):
                raise InputError(files.names[files.own], error.place, error.problem, error.remedy)
            self._infer()

    def _given(self) -> Settings:
        return self.shape.settings | self.shape.query()

    def _is_new_odd_row(self, error: ReadError) -> bool:
        """Add a row of totals to those that the query leaves out."""
        condition = (error.without_totals or "").partition(" WHERE ")[2]
        if not condition or condition in self.shape.odd_rows:
            return False
        self.shape.odd_rows[condition] = error.problem[0].upper() + error.problem[1:]
        self.shape.keeping["keep_totals"] = True
        return True

    def error_in(self, position: int, changes: Settings | None = None, then: str = "") -> ReadError | None:
        """Read a file with some settings changed, or removed by None, and run a statement over `incoming`."""
        settings = self.settings | self.shape.query() | (changes or {})
        shown, sql = self.files.names[position], settings.pop("query", None)
        try:
            own = ReadSettings.model_validate({name: each for name, each in settings.items() if each is not None})
        except ValueError:
            return ReadError("", "its headers cannot be told apart.", "Rename one.")
        request = ReadRequest(own, UTC, query=guarded(self.db, sql, "the query") if sql else None, path=shown)
        try:
            with Scratch(self.db) as scratch, raising_input_errors(shown):
                try:
                    read_cells(scratch, input_cells(scratch, self.files.fetch(position), request), request)
                except ReadError as error:
                    return error
                if then:
                    self.db.execute(then)
        except InputError as error:
            return ReadError(error.place, error.problem, error.remedy)
        return None

    def fit(self, changes: Settings) -> bool:
        return not any(self.error_in(position, changes) for position in self.read)

    def load(self) -> None:
        """Fill TABLE."""
        into = f"CREATE OR REPLACE TEMP TABLE {TABLE} AS"
        for position in self.read:
            if not self.error_in(
                position, then=f"{into} SELECT *, {self.files.group(position)} AS _file FROM incoming"
            ):
                into = f"INSERT INTO {TABLE}"

    def _take_in(self, position: int) -> None:
        """Widen the settings until they read one more file, or leave them as they were."""
        before = self.settings, dict(self.unmatched), list(self.notes)
        tried = [self.settings]
        while error := self.error_in(position):
            if self._is_new_odd_row(error):
                continue
            repairs = (each for each in self._repairs(position, error) if self.settings | each not in tried)
            if not (repair := next((each for each in repairs if self._gets_past(position, error, each)), None)):
                self.settings, self.unmatched, self.notes = before
                self.refused[position] = error
                return
            self.settings = self.settings | repair
            tried.append(self.settings)
            if self.settings["columns"].get(error.column) == "text":
                self.notes.append(f"The column {error.column!r} is drafted as text: {error.problem}")
        self.read.append(position)

    def _gets_past(self, position: int, error: ReadError, changes: Settings) -> bool:
        after = self.error_in(position, changes)
        is_same = after and (after.column, after.missing) == (error.column, error.missing)
        return not is_same and self.fit(changes)

    def _repairs(self, position: int, error: ReadError) -> Iterator[Settings]:
        name, columns, formats = error.column, self.settings["columns"], self.settings.get("formats", {})
        if error.missing:
            with suppress(InputError):
                yield self._for_missing(position, list(error.missing))
        if not error.cell:
            return
        if columns[name] in _WIDER:
            yield {"columns": columns | {name: _WIDER[columns[name]]}}
        if columns[name] in ("date", "timestamp"):
            known = [formats[name]] if isinstance(formats.get(name), str) else formats.get(name, [])
            for day_first in (True, False):
                patterns = {in_order(each, day_first) for each in (*known, dates.pattern_for(error.cell[1], day_first))}
                patterns |= {each.replace("%y", "%Y") for each in patterns}
                # %Y would take two digits for a year of the first century, so it comes last.
                yield {"formats": formats | {name: sorted(patterns, key=lambda each: ("%Y" in each, each))}}
        elif "decimal_mark" in (*self.rivals, *(error.fixed_by or ())):
            self.rivals["decimal_mark"] = [".", ","]
            yield from ({"decimal_mark": mark} for mark in ".,")
        # A stray value is its file's fault, unless it is a code among numbers, or in a commit that nobody can correct.
        if self.files.has_commits or (columns[name] == "integer" and any(map(str.isdigit, error.cell[1]))):
            others = {each: own for each, own in formats.items() if each != name}
            yield {"columns": columns | {name: "text"}, "formats": others}

    def _for_missing(self, position: int, missing: list[str]) -> Settings:
        """A header with a missing column's values is that column. Any other leaves a doubt."""
        mine, theirs = self._cells(self.files.own), self._cells(position)
        matcher = HeaderMatcher(ReadSettings(**self.settings))
        spare = [header for header in theirs if header.strip() and not matcher.owner(header)]
        found = {}
        for name in missing:
            same = [each for each in spare if _agree(mine.get(self.headers[name], set()), theirs[each])]
            if len(same) == 1:
                found[name] = spare.pop(spare.index(same[0]))
        left = [name for name in missing if name not in found]
        guessed = dict(zip(left, spare, strict=True)) if len(left) == len(spare) else {}
        optional = [*self.settings.get("optional", []), *(name for name in left if name not in guessed)]
        if next(iter(self.settings["columns"])) in optional:  # it is likely to be in the key
            return {}
        for name in left if spare else ():
            self.unmatched[name] = self.unmatched.get(name, []) + ([guessed[name]] if name in guessed else [])
        headers = self.settings.get("headers", {})
        more = {name: [*headers.get(name, []), header] for name, header in (found | guessed).items()}
        return {"headers": headers | more, "optional": optional}

    def _cells(self, position: int) -> dict[str, Cells]:
        with open_table(self.files.fetch(position), self._given(), self.files.names[position]) as table:
            rows, headers = table.texts(_COMPARED_ROWS), enumerate(table.cells.headers)
            return {each: {(row[0], row[at]) for row in rows} for at, each in headers}


def _agree(cells: Cells, others: Cells) -> bool:
    """Whether one has nearly all rows of the other, with nearly all their values.

    Empty cells and zeros may well be alike by chance, and so may fewer than three values, as in a column of flags.
    """
    rows, other_rows = ({row for row, _ in each} for each in (cells, others))
    common = rows & other_rows
    filled = {(row, value) for row, value in cells | others if row in common and (value or "").strip("0.")}
    same = filled & cells & others
    has_rows = len(common) >= _NEARLY_ALL * min(len(rows), len(other_rows))
    return has_rows and len(same) >= _NEARLY_ALL * len(filled) and len({value for _, value in same}) >= 3


def in_order(pattern: str, day_first: bool) -> str:
    """
    >>> in_order("%d/%m/%Y", False), in_order("%d-%b-%y", False)
    ('%m/%d/%Y', '%d-%b-%y')
    """
    if "%d" not in pattern or "%m" not in pattern or (pattern.index("%d") < pattern.index("%m")) == day_first:
        return pattern
    return "%d".join(part.replace("%d", "%m") for part in pattern.split("%m"))
