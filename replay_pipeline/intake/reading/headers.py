"""Which row is the header, and which header is which declared column."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.cells import IN_SETTINGS, Refusal, excerpt
from replay_pipeline.project.columns import header_key
from replay_pipeline.project.settings import ReadSettings


class Wanted:
    """The headers that a shape looks for."""

    def __init__(self, shape: ReadSettings) -> None:
        self._owners = {
            header_key(header): column
            for column in shape.columns
            for header in (column, *shape.headers.get(column, ()))
        }
        self.columns = list(shape.columns)
        self._required = [column for column in shape.columns if column not in shape.optional]

    def owner(self, header: str) -> str | None:
        return self._owners.get(header_key(header))

    def found(self, row: Iterable[str]) -> set[str]:
        return {column for header in row if (column := self.owner(header))}

    def fits(self, row: Iterable[str]) -> bool:
        found = self.found(row)
        return bool(found) and found.issuperset(self._required)

    def header_among(self, rows: Iterable[Sequence[str]]) -> int | None:
        """The first row that names most of the columns, else the likeliest, or None if all are empty.

        Waiting for a row that names them all would pass over a faulty header and the data below it as titles.
        """
        ranks = {}
        for index, row in enumerate(rows):
            found = self.found(row)
            if 2 * len(found.intersection(self._required)) > len(self._required) or self.fits(row):
                return index
            if filled := sum(bool(cell.strip()) for cell in row):
                ranks[index] = (len(found), min(filled, 2))
        return max(ranks, key=ranks.__getitem__, default=None)

    def positions(self, headers: Sequence[str], columns: Iterable[str], place: str) -> dict[str, int]:
        """Where each of `columns` is. An optional one that the file lacks is left out."""
        check_width(len(headers), place)
        columns = set(columns)
        positions: dict[str, int] = {}
        for index, header in enumerate(headers):
            column = self.owner(header)
            if column is not None and column in columns and positions.setdefault(column, index) != index:
                raise twins(place, headers[positions[column]], header, column)
        missing = [column for column in self._required if column in columns and column not in positions]
        if missing or not positions:
            raise self._missing(missing or sorted(columns), headers, place)
        return positions

    def _missing(self, missing: list[str], headers: Sequence[str], place: str) -> Refusal:
        named = [header for header in headers if header.strip()]
        listed = ", ".join(map(excerpt, named[:30])) + (", ..." if len(named) > 30 else "")
        spare = [header for header in named if not self.owner(header)]
        nearest = next(iter(get_close_matches(missing[0], spare, n=1)), "its header")
        return Refusal(
            place,
            f"no header matches {', '.join(map(repr, missing))}. The headers found are: {listed or 'none'}.",
            f'If it has another name here, add headers = {{ "{missing[0]}" = ["{nearest}"] }} {IN_SETTINGS}. '
            f'If a file may lack it, add optional = ["{missing[0]}"].',
        )


def twins(place: str, first: str, second: str, column: str) -> Refusal:
    problem = f"the headers {excerpt(first)} and {excerpt(second)} both match the column {column!r}."
    return Refusal(place, problem, "Rename or remove one of them.")


def check_width(columns: int, place: str) -> None:
    if columns > limits.COLUMNS:
        raise Refusal(place, f"there are over {limits.COLUMNS:,} columns.", "Deliver only the columns that you need.")
