"""Which row is the header, and which header is which declared column."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.raw import IN_SETTINGS, ReadError, excerpt
from replay_pipeline.project.columns import header_key
from replay_pipeline.project.settings import ReadSettings


class HeaderMatcher:
    """Matches a file's headers to the declared columns."""

    def __init__(self, settings: ReadSettings) -> None:
        self._owners = {
            header_key(header): column
            for column in settings.columns
            for header in (column, *settings.headers.get(column, ()))
        }
        self.columns = list(settings.columns)
        self._required = [column for column in settings.columns if column not in settings.optional]

    def owner(self, header: str) -> str | None:
        return self._owners.get(header_key(header))

    def found(self, row: Iterable[str]) -> set[str]:
        return {column for header in row if (column := self.owner(header))}

    def fits(self, row: Iterable[str]) -> bool:
        found = self.found(row)
        return bool(found) and found.issuperset(self._required)

    def header_among(self, rows: Iterable[Sequence[str]]) -> int | None:
        """The index of the first row that names most of the columns, else of the likeliest, or None if all are empty.

        Requiring every column would skip a faulty header, and the data below it, as if they were title lines.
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
                raise duplicate_header(place, headers[positions[column]], header, column)
        missing = [column for column in self._required if column in columns and column not in positions]
        if missing or not positions:
            raise self._missing(missing or sorted(columns), headers, place)
        return positions

    def _missing(self, missing: list[str], headers: Sequence[str], place: str) -> ReadError:
        named = [header for header in headers if header.strip()]
        listed = ", ".join(map(excerpt, named[:30])) + (", ..." if len(named) > 30 else "")
        spare = [header for header in named if not self.owner(header)]
        nearest = next(iter(get_close_matches(missing[0], spare, n=1)), "its header")
        return ReadError(
            place,
            f"no header matches {', '.join(map(repr, missing))}. The headers found are: {listed or 'none'}.",
            f'If it has another name here, add headers = {{ "{missing[0]}" = ["{nearest}"] }} {IN_SETTINGS}. '
            f'If a file may lack it, add optional = ["{missing[0]}"].',
        )


def duplicate_header(place: str, first: str, second: str, column: str) -> ReadError:
    problem = f"the headers {excerpt(first)} and {excerpt(second)} both match the column {column!r}."
    return ReadError(place, problem, "Rename or remove one of them.")


def check_width(columns: int, place: str) -> None:
    if columns > limits.COLUMNS:
        raise ReadError(place, f"there are over {limits.COLUMNS:,} columns.", "Deliver only the columns that you need.")
