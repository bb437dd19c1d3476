"""Lay a table out within a width, and leave nothing out.

A column of words is wrapped if that is enough. Else the widest columns go below their row, as `name: value`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_GAP = "  "
_LEAST_ROOM = 24


class Column(NamedTuple):
    """`word` is the width of its longest word."""

    name: str
    is_number: bool
    width: int = 0
    word: int = 0

    def holding(self, texts: Iterable[str]) -> "Column":
        own = set(texts)
        words = {word for text in own for word in text.split(" ")}
        return self._replace(width=max([self.width, *map(cell_len, own)]), word=max([self.word, *map(cell_len, words)]))


class Layout:
    """
    >>> layout = Layout([Column("id", True, 2), Column("file", False, 30, 30), Column("n", True, 1)], 30)
    >>> print(*layout.head(), *layout.row(["7", "data/a.csv", "3"]), sep="\\n")
    id  n
      below each row: file
    --  -
     7  3
      file: data/a.csv
    """

    def __init__(self, columns: Sequence[Column], width: int) -> None:
        self._columns, self._width, self._console = columns, width, Console()
        self._widths = {at: each.width for at, each in enumerate(columns)}
        while (excess := sum(self._widths.values()) + len(_GAP) * (len(self._widths) - 1) - width) > 0:
            # The first column says which row it is, so it stays if it can.
            widest = max(self._widths, key=lambda at: (at > 0 or columns[0].width > width, columns[at].width, at))
            if self._widths[widest] - excess >= max(columns[widest].word, _LEAST_ROOM):
                self._widths[widest] -= excess
            else:
                del self._widths[widest]
        self._below = [at for at in range(len(columns)) if at not in self._widths]

    def head(self) -> Iterator[str]:
        if self._widths:
            yield from self._beside([each.name for each in self._columns])
        if self._below:
            yield from self._flowed([f"below each row: {', '.join(self._columns[at].name for at in self._below)}"])
        yield _GAP.join("-" * width for width in self._widths.values())

    def row(self, cells: Sequence[str]) -> Iterator[str]:
        yield from self._beside(cells)
        yield from self._flowed([f"{self._columns[at].name}: {cells[at]}" for at in self._below if cells[at]])

    def _beside(self, cells: Sequence[str]) -> Iterator[str]:
        wrapped = {at: self._wrapped(cells[at], width) for at, width in self._widths.items()}
        for line in range(max(map(len, wrapped.values()), default=1)):
            yield _GAP.join(self._padded("".join(own[line : line + 1]), at) for at, own in wrapped.items()).rstrip()

    def _padded(self, text: str, at: int) -> str:
        padding = " " * (self._widths[at] - cell_len(text))
        return padding + text if self._columns[at].is_number else text + padding

    def _flowed(self, fields: Sequence[str]) -> Iterator[str]:
        """As many whole fields on a line as fit."""
        line = ""
        for field in fields:
            if line and cell_len(line + _GAP + field) > self._width:
                yield line
                line = ""
            if cell_len(line + _GAP + field) <= self._width:
                line += _GAP + field
            else:
                first, *others = self._wrapped(field, self._width - 2 * len(_GAP))
                yield from (_GAP + first, *(2 * _GAP + each for each in others))
        if line:
            yield line

    def _wrapped(self, text: str, width: int) -> list[str]:
        if cell_len(text) <= width:
            return [text]
        return [each.plain.rstrip() for each in Text(text).wrap(self._console, width)]
