"""Delimited text, record by record, with physical line numbers.

DuckDB parses the data. This finds the header, names the line of a fault, and normalizes a layout that DuckDB rejects.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import TextIO

from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.raw import IN_SETTINGS, ReadError

_QUOTE_REMEDY = (
    'Put quotes around the whole value, and write a quote inside it as "". '
    f'If the file writes it as \\", set escape = "\\\\" {IN_SETTINGS}.'
)


def lines_of(text: TextIO, first: int = 1) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, limits.LINE_BYTES + 1), ""), first):
        if len(line) > limits.LINE_BYTES // 4 and len(line.encode()) > limits.LINE_BYTES:
            raise _too_long(number)
        yield line


def records(
    lines: Iterable[str], separator: str, first: int = 1, escape: str | None = None
) -> Iterator[tuple[int, int, list[str]]]:
    r"""The first line, last line and cells of each record that is not empty.

    >>> list(records(['a, "b\n', 'c" \n', ' ,\n', 'd,5" nail'], ","))
    [(1, 2, ['a', 'b\nc']), (4, 4, ['d', '5" nail'])]
    """
    numbered = enumerate(lines, first)
    for start, line in numbered:
        if '"' in line:
            end, cells = _split_quoted(start, line, numbered, separator, escape or '"')
        else:
            end, cells = start, line.rstrip("\r\n").split(separator)
        if "".join(cells).strip():
            yield start, end, cells


@cache
def _quoting(escape: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """What lies between a value's quotes, and an escaped character in it. Before others, an escape is only itself."""
    mark = re.escape(escape)
    return re.compile(f'(?:[^"{mark}]+|{mark}["{mark}]|""|[^"])*+'), re.compile(f'{mark}(["{mark}])|"(")')


def _split_quoted(
    start: int, line: str, more: Iterator[tuple[int, str]], separator: str, escape: str
) -> tuple[int, list[str]]:
    quoted, escaped = _quoting(escape)
    cells, at, end, size = [], 0, start, len(line)
    while True:
        cell, stop = _up_to(separator, line, at)
        if cell.lstrip(" \t").startswith('"'):
            at, pieces = line.index('"', at) + 1, []
            while (inside := quoted.match(line, at)) and inside.end() == len(line):
                pieces.append(line[at:])
                (end, line), at = next(more, (0, "")), 0
                if not line:
                    raise ReadError(f"line {start}", "a quote opens here and never closes.", _QUOTE_REMEDY)
                if (size := size + len(line)) > limits.LINE_BYTES:
                    raise _too_long(start)
            assert inside
            cell = escaped.sub(r"\1\2", "".join([*pieces, inside[0]]))
            after, stop = _up_to(separator, line, inside.end() + 1)
            if after.strip(" \t"):
                raise ReadError(
                    f"line {start}", "a quote opens here and does not close at a value's end.", _QUOTE_REMEDY
                )
        cells.append(cell)
        if stop < 0:
            return end, cells
        at = stop + 1


def _up_to(separator: str, line: str, at: int) -> tuple[str, int]:
    stop = line.find(separator, at)
    return line[at:].rstrip("\r\n") if stop < 0 else line[at:stop], stop


def _too_long(line: int) -> ReadError:
    return ReadError(
        f"line {line}",
        f"the record is over {limits.LINE_BYTES:,} bytes long.",
        "Look for an open quote or missing line ends. Deliver values this large as Parquet.",
    )
