"""Which row is the header, and which header is which declared column."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.raw import IN_SETTINGS, ReadError, excerpt
from replay_pipeline.project.columns import exact_key, header_key
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.wording import count


class HeaderMatcher:
    """Matches a file's headers to the declared columns."""

    def __init__(self, settings: ReadSettings) -> None:
        names = [(name, column) for column in settings.columns for name in (column, *settings.headers.get(column, ()))]
        self._owners = {header_key(name): column for name, column in names}
        self._exact = {exact_key(name): column for name, column in names}
        self.spellings = {name for name, _ in names}
        self.columns = list(settings.columns)
        self._required = [column for column in settings.columns if column not in settings.optional]

    def owner(self, header: str) -> str | None:
        return self._exact.get(exact_key(header)) or self._owners.get(header_key(header))

    def owners(self, headers: Sequence[str]) -> list[str | None]:
        """Each header's column. `_id` stands for the column `id` only where no header is `id`."""
        taken = {self._exact.get(exact_key(header)) for header in headers}
        loose = [None if (owner := self.owner(header)) in taken else owner for header in headers]
        return [self._exact.get(exact_key(header), owner) for header, owner in zip(headers, loose, strict=True)]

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
        for index, (header, column) in enumerate(zip(headers, self.owners(headers), strict=True)):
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
        error = ReadError(
            place,
            f"no header matches {', '.join(map(repr, missing))}. The headers found are: {listed or 'none'}.",
            f'If it has another name here, add headers = {{ "{missing[0]}" = ["{nearest}"] }} {IN_SETTINGS}. '
            f'If a file may lack it, add optional = ["{missing[0]}"].',
        )
        error.missing = missing
        return error


class QueryMatcher(HeaderMatcher):
    """Finds the header by the names that a query uses too. Which of them the file must have is not known."""

    def __init__(self, settings: ReadSettings, names: Iterable[str]) -> None:
        super().__init__(settings)
        self._owners = {header_key(name): name for name in names if header_key(name)} | self._owners

    def names_enough(self, row: Sequence[str]) -> bool:
        """Whether most of its cells are such names, as in no title."""
        return len(found := self.found(row)) > 1 and 2 * len(found) > len(row)

    def header_among(self, rows: Iterable[Sequence[str]]) -> int | None:
        found = [len(self.found(row)) for row in rows]
        return found.index(max(found)) if found else None


def first_filled(rows: Sequence[Sequence[str]]) -> int | None:
    """The header where no declared column helps to find it: the first row with two filled cells, else the first."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return next((index for least in (2, 1) for index, cells in enumerate(filled) if cells >= least), None)


def by_position(settings: ReadSettings, width: int, place: str, *, exactly: bool) -> list[str]:
    """The headers of a file that has none: the declared columns. Only optional ones may be missing at the end."""
    names = list(settings.columns)
    if exactly and (width > len(names) or not set(names[width:]) <= set(settings.optional)):
        problem = f"the row has {count(width, 'cell')}, and with header = false it needs one for each of {len(names)}."
        raise ReadError(place, problem, f"Declare every column of the file, in its order, {IN_SETTINGS}.")
    return [*names, *[""] * width][:width]


def duplicate_header(place: str, first: str, second: str, column: str) -> ReadError:
    problem = f"the headers {excerpt(first)} and {excerpt(second)} both match the column {column!r}."
    return ReadError(place, problem, "Rename or remove one of them.")


def check_width(columns: int, place: str) -> None:
    if columns > limits.COLUMNS:
        raise ReadError(place, f"there are over {limits.COLUMNS:,} columns.", "Deliver only the columns that you need.")
