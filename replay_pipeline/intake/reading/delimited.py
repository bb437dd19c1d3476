"""CSV, TSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from replay_pipeline import duck
from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.decoding import CHUNK, copy_rest, empty_file, open_text, undecodable
from replay_pipeline.intake.reading.headers import HeaderMatcher, by_position, check_width, first_filled
from replay_pipeline.intake.reading.raw import RawColumn, RawTable, ReadError, Scratch, TextScan, matches
from replay_pipeline.intake.reading.records import lines_of, records
from replay_pipeline.project.sources import ReadSettings

# What str.strip takes, so that DuckDB and records.py count the same records.
_BLANK = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"


@dataclass(frozen=True)
class CandidateRow:
    """One way to read a record near the top of the file."""

    separator: str
    first_line: int
    last_line: int
    cells: list[str]


class Dialect(NamedTuple):
    """How DuckDB is to scan a file. The defaults suit what `write_csv` writes."""

    width: int
    separator: str = ","
    skip_header: bool = True
    escape: str | None = None

    def scan(self, files: Sequence[Path]) -> str:
        """Columns c0, c1, ... as text. No cell can equal the null string, so DuckDB rejects a surplus empty cell."""
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(self.width))
        return f"""read_csv([{", ".join(map(duck.path, files))}], columns = {{{columns}}},
            delim = {duck.text(self.separator)}, header = {self.skip_header}, auto_detect = false, quote = '"',
            escape = {duck.text(self.escape or '"')}, comment = '', strict_mode = true, nullstr = '\n',
            allow_quoted_nulls = false, compression = 'none', hive_partitioning = false,
            max_line_size = {limits.LINE_BYTES}, buffer_size = {2 * limits.LINE_BYTES})"""

    def numbered(self, files: Sequence[Path]) -> str:
        return f"(SELECT *, file_index::BIGINT AS _part FROM {self.scan(files)})"


def _top_rows(file: Path, suffix: str, settings: ReadSettings) -> Iterator[list[CandidateRow]]:
    """For each line that could be the header, how each possible separator reads it."""
    encoding, separator = settings.encoding, settings.separator
    with open_text(file, encoding) as text:
        lines = list(islice(lines_of(text), limits.TITLE_LINES + 1))
    if lines and "\0" in lines[0]:
        raise undecodable(1, encoding)
    stated = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t]*\s*', lines[0], re.IGNORECASE) if lines else None
    separators = separator or (stated[1] if stated else "\t,;|" if suffix == ".tsv" else ",;\t|")
    absent = [each for each in separators if not any(each in line for line in lines)]
    separators = "".join(each for each in separators if each not in absent[1:])  # those would all read alike
    for index in range(bool(stated), len(lines)):
        rows = []
        for each in separators:
            try:
                found = (
                    next(records(lines[index:], each, index + 1, settings.escape), None)
                    if lines[index].strip()
                    else None
                )
            except ReadError:  # a title may hold any quotes
                found = (index + 1, index + 1, [lines[index].strip()])
            if found and found[0] == index + 1:
                rows.append(CandidateRow(each, *found))
        if rows:
            yield rows


def even_rows(file: Path, suffix: str, settings: ReadSettings) -> list[CandidateRow]:
    """The rows at the top, by the separator that gives the most rows of one width."""
    readings: dict[str, list[CandidateRow]] = {}
    for row in (row for rows in _top_rows(file, suffix, settings) for row in rows):
        if row.first_line > (readings[row.separator][-1].last_line if row.separator in readings else 0):
            readings.setdefault(row.separator, []).append(row)

    def evenness(rows: list[CandidateRow]) -> tuple[int, int]:
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(readings.values(), key=evenness, default=[])


def delimited_cells(scratch: Scratch, file: Path, header: CandidateRow, settings: ReadSettings) -> Iterator[RawTable]:
    """The ways to scan the file: first as it is, and then, if DuckDB rejects that, as a normalized copy."""

    def data() -> Iterator[tuple[int, int, list[str]]]:
        with open_text(file, settings.encoding) as text:
            lines = islice(lines_of(text), header.last_line, None)
            yield from records(lines, header.separator, header.last_line + 1, settings.escape)

    def place(record: int) -> str:
        return next((f"line {line}" for line, _, _ in islice(data(), record - 1, None)), f"record {record}")

    source, width = file, len(header.cells)
    if header.last_line != 1 or settings.encoding != "utf-8":
        with open_text(file, settings.encoding) as text:
            for _ in islice(lines_of(text), header.last_line):
                pass
            source = copy_rest(scratch, text)
    if not _duckdb_misreads(source, header.separator, settings.escape):
        yield _scanned(source, Dialect(width, header.separator, source is file, settings.escape), header, place)
    yield _scanned(write_csv(scratch, _even_rows(data(), header.cells)), Dialect(width), header, place)


def _scanned(file: Path, dialect: Dialect, header: CandidateRow, place: Callable[[int], str]) -> RawTable:
    blank = matches(f"concat({', '.join(f'c{index}' for index in range(dialect.width))})", _BLANK)

    def filled(scan: str) -> str:
        return f"(FROM {scan} WHERE CASE WHEN c0 BETWEEN '!' AND '~' THEN true ELSE NOT {blank} END)"

    return RawTable(
        headers=[cell.strip() for cell in header.cells],
        relation=filled(dialect.scan([file])),
        text=TextScan(file, (dialect, header.separator), lambda files: filled(dialect.numbered(files))),
        cell=lambda index, _: RawColumn(f"c{index}"),
        place=place,
        header_place=f"line {header.first_line}",
        padded=True,
        is_for_people=True,
        point_is_usual=header.separator != ";",
    )


def find_header(file: Path, suffix: str, settings: ReadSettings, matcher: HeaderMatcher | None) -> CandidateRow:
    """Where the file has none, it is made up, and ends on the line before the first record."""
    seen: list[CandidateRow] = []

    def likeliest(matcher: HeaderMatcher) -> Iterator[list[str]]:
        for rows in _top_rows(file, suffix, settings):
            seen.append(max(rows, key=lambda row: (len(matcher.found(row.cells)), len(row.cells))))
            yield seen[-1].cells

    if matcher and settings.header:
        index = matcher.header_among(likeliest(matcher))
    else:
        seen = even_rows(file, suffix, settings)
        seen = _without_titles(seen) if settings.header else seen
        index = first_filled([row.cells for row in seen]) if settings.header else 0 if seen else None
    if index is None:
        raise empty_file()
    row = seen[index]
    check_width(len(row.cells), f"line {row.first_line}")
    if settings.header:
        return row
    names = by_position(settings, len(row.cells), f"line {row.first_line}", exactly=matcher is not None)
    return CandidateRow(row.separator, row.first_line, row.first_line - 1, names)


def _without_titles(rows: list[CandidateRow]) -> list[CandidateRow]:
    """A line with far fewer cells than most cannot be their header."""
    usual = Counter(len(row.cells) for row in reversed(rows)).most_common(1)
    return list(dropwhile(lambda row: 3 * len(row.cells) <= 2 * usual[0][0], rows))


def write_csv(scratch: Scratch, rows: Iterator[Sequence[str]]) -> Path:
    target = scratch.file()
    with target.open("w", encoding="utf-8", newline="") as text:
        text.write("-\r\n")  # DuckDB takes the first line end for the file's, even one inside quotes
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return target


def _duckdb_misreads(file: Path, separator: str, escape: str | None) -> bool:
    """Without a word, it takes a quote after a tab or two spaces as text, and drops an escape that escapes nothing."""
    stray = escape and escape != '"' and re.compile(b'%s[^"%s]' % ((re.escape(escape.encode()),) * 2))
    paddings = [b'  "', b'" "'] if separator == "\t" else [b'  "', b'" "', b'\t"', b'\t "']
    with file.open("rb") as raw:
        chunk = b""
        while more := raw.read(CHUNK):
            chunk = chunk[-2:] + more
            if b'"' in chunk and any(padding in chunk for padding in paddings):
                return True
            if stray and stray.search(chunk):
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
        f"the row has {cells} cell{'' if cells == 1 else 's'}, and the header has {width}.",
        "Put quotes around a value that holds the separator."
        if cells > width
        else "If the file was cut short, deliver it again. Below the header, no line is a comment or a footer.",
    )
