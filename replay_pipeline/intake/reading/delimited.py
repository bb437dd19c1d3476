"""CSV, TSV and other delimited text."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.decoding import CHUNK, copy_rest, empty_file, open_text, undecodable
from replay_pipeline.intake.reading.headers import HeaderMatcher, check_width
from replay_pipeline.intake.reading.raw import RawColumn, RawTable, ReadError, Scratch, matches
from replay_pipeline.intake.reading.records import lines_of, records
from replay_pipeline.project.settings import ReadSettings

# What str.strip takes, so that DuckDB and records.py count the same records.
_BLANK = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"


@dataclass(frozen=True)
class CandidateRow:
    """One way to read a record near the top of the file."""

    separator: str
    first_line: int
    last_line: int
    cells: list[str]


def top_rows(file: Path, suffix: str, encoding: str, separator: str | None) -> Iterator[list[CandidateRow]]:
    """For each line that could be the header, how each possible separator reads it."""
    with open_text(file, encoding) as text:
        lines = list(islice(lines_of(text), limits.TITLE_LINES + 1))
    if lines and "\0" in lines[0]:
        raise undecodable(1, encoding)
    stated = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t]*\s*', lines[0], re.IGNORECASE) if lines else None
    separators = separator or (stated[1] if stated else "\t,;|" if suffix == ".tsv" else ",;\t|")
    for index in range(bool(stated), len(lines)):
        rows = []
        for each in separators:
            try:
                found = next(records(lines[index:], each, index + 1), None) if lines[index].strip() else None
            except ReadError:  # a title may hold any quotes
                found = (index + 1, index + 1, [lines[index].strip()])
            if found and found[0] == index + 1:
                rows.append(CandidateRow(each, *found))
        if rows:
            yield rows


def delimited_cells(scratch: Scratch, file: Path, suffix: str, settings: ReadSettings) -> Iterator[RawTable]:
    """The ways to scan the file: first as it is, and then, if DuckDB rejects that, as a normalized copy."""
    header = _find_header(file, suffix, settings)
    check_width(len(header.cells), f"line {header.first_line}")

    def data() -> Iterator[tuple[int, int, list[str]]]:
        with open_text(file, settings.encoding) as text:
            yield from records(islice(lines_of(text), header.last_line, None), header.separator, header.last_line + 1)

    def place(record: int) -> str:
        return next((f"line {line}" for line, _, _ in islice(data(), record - 1, None)), f"record {record}")

    def cells(source: Path, separator: str, skip_header: bool) -> RawTable:
        width = len(header.cells)
        blank = matches(f"concat({', '.join(f'c{index}' for index in range(width))})", _BLANK)
        filled = f"CASE WHEN c0 BETWEEN '!' AND '~' THEN true ELSE NOT {blank} END"
        return RawTable(
            headers=[cell.strip() for cell in header.cells],
            relation=f"(FROM {csv_scan(source, width, separator, skip_header)} WHERE {filled})",
            cell=lambda index, _: RawColumn(f"c{index}"),
            place=place,
            header_place=f"line {header.first_line}",
            padded=True,
            point_is_usual=header.separator != ";",
        )

    source = file
    if header.last_line > 1 or settings.encoding != "utf-8":
        with open_text(file, settings.encoding) as text:
            for _ in islice(lines_of(text), header.last_line):
                pass
            source = copy_rest(scratch, text)
    if not _has_padded_quote(source, header.separator):
        yield cells(source, header.separator, skip_header=source is file)
    yield cells(write_csv(scratch, _even_rows(data(), header.cells)), ",", skip_header=True)


def _find_header(file: Path, suffix: str, settings: ReadSettings) -> CandidateRow:
    matcher, seen = HeaderMatcher(settings), []

    def likeliest() -> Iterator[list[str]]:
        for rows in top_rows(file, suffix, settings.encoding, settings.separator):
            seen.append(max(rows, key=lambda row: (len(matcher.found(row.cells)), len(row.cells))))
            yield seen[-1].cells

    index = matcher.header_among(likeliest())
    if index is None:
        raise empty_file()
    return seen[index]


def csv_scan(file: Path, width: int, separator: str = ",", skip_header: bool = True) -> str:
    """Columns c0, c1, ... as text. No cell can equal the null string, so DuckDB rejects a surplus empty cell too."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return f"""read_csv({duck.path(file)}, columns = {{{columns}}}, delim = {duck.text(separator)},
        header = {skip_header}, auto_detect = false, quote = '"', escape = '"', comment = '', strict_mode = true,
        nullstr = '\n', allow_quoted_nulls = false, compression = 'none', hive_partitioning = false,
        max_line_size = {limits.LINE_BYTES}, buffer_size = {2 * limits.LINE_BYTES})"""


def write_csv(scratch: Scratch, rows: Iterator[Sequence[str]]) -> Path:
    target = scratch.file()
    with target.open("w", encoding="utf-8", newline="") as text:
        text.write("-\r\n")  # DuckDB takes the first line end for the file's, even one inside quotes
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return target


def _has_padded_quote(file: Path, separator: str) -> bool:
    """After a tab or two spaces, DuckDB takes a quote as text and says nothing."""
    paddings = [b'  "', b'" "'] if separator == "\t" else [b'  "', b'" "', b'\t"', b'\t "']
    with file.open("rb") as raw:
        chunk = b""
        while more := raw.read(CHUNK):
            chunk = chunk[-2:] + more
            if b'"' in chunk and any(padding in chunk for padding in paddings):
                return True
    return False


def _even_rows(data: Iterator[tuple[int, int, list[str]]], headers: list[str]) -> Iterator[list[str]]:
    """Rows at the header's width. Empty cells at the end may differ from the header's, but not from row to row:
    one surplus cell is what an unquoted separator looks like when the last column is empty.
    """
    width = len(headers)
    named = max(index for index, header in enumerate(headers, 1) if header.strip())
    first: tuple[int, int] | None = None
    for line, _, cells in data:
        first = first or (line, len(cells))
        if len(cells) < named or "".join(cells[width:]).strip():
            raise _ragged(line, len(cells), width)
        if len(cells) != first[1]:
            raise _ragged(*(first if len(cells) == width else (line, len(cells))), width)
        yield cells[:width] + [""] * (width - len(cells))


def _ragged(line: int, cells: int, width: int) -> ReadError:
    return ReadError(
        f"line {line}",
        f"the row has {cells} cell{'s' * (cells != 1)}, and the header has {width}.",
        "Put quotes around a value that holds the separator."
        if cells > width
        else "If the file was cut short, deliver it again. Below the header, no line is a comment or a footer.",
    )
