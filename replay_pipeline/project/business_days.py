"""Which days are business days: by the `holidays` library for a country, a region or a market, and by listed dates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from typing import Any, Self

from replay_pipeline.errors import suggest

SET_HOLIDAYS = 'Add holidays = "US" under [project], with your country or market, or holidays = [] for weekends alone.'
_DAY, _SATURDAY = timedelta(days=1), 5


@dataclass(frozen=True)
class BusinessOffset:
    days: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"\+?([1-9]\d{0,2})\s*bd", text.strip())):
            raise ValueError(f'{text!r} is not a number of business days. Write one from "1bd" to "999bd".')
        return cls(int(found[1]))

    def __str__(self) -> str:
        return f"{self.days}bd"


@dataclass(frozen=True)
class BusinessDays:
    """A day off in any of the `places` is none. Without places, the weekend is Saturday and Sunday."""

    places: tuple[str, ...]
    days_off: frozenset[date]
    workdays: frozenset[date]

    @classmethod
    def of(cls, holidays: Sequence[date | str] | None, workdays: Sequence[date]) -> Self | None:
        if holidays is None:
            return None
        places = tuple(sorted(each for each in holidays if isinstance(each, str)))
        return cls(places, frozenset(each for each in holidays if isinstance(each, date)), frozenset(workdays))

    def has(self, day: date) -> bool:
        if day in self.workdays or day in self.days_off:
            return day in self.workdays
        if not self.places:
            return day.weekday() < _SATURDAY
        return not any(day in _days_off(place, day.year) for place in self.places)

    def after(self, day: date, number: int) -> date:
        """
        >>> print(BusinessDays.of([date(2026, 4, 3)], []).after(date(2026, 3, 31), 3))
        2026-04-06
        """
        while number:
            day += _DAY
            number -= self.has(day)
        return day

    def exceptions(self, year: int) -> list[date]:
        """The weekdays that are no business days, and the Saturdays and Sundays that are."""
        return [day for day in _days_of(year) if self.has(day) != (day.weekday() < _SATURDAY)]

    @property
    def library(self) -> str | None:
        """Its version, if it is used."""
        from importlib.metadata import version

        return version("holidays") if self.places else None

    @property
    def known_years(self) -> range | None:
        """Those that the library has all the places' holidays for. None if there are no places."""
        own = [_library(place, ()) for place in self.places]
        return range(max(each.start_year for each in own), min(each.end_year for each in own) + 1) if own else None


def valid_holiday(value: object) -> date | str:
    if type(value) is date:
        return value
    with suppress(ValueError):
        return date.fromisoformat(str(value))
    import holidays

    with suppress(NotImplementedError, TypeError):
        if isinstance(value, str) and re.fullmatch(r"[A-Z]{2}[A-Z0-9-]*", place := value.upper()):
            _library(place, ())
            return place
    known = holidays.list_supported_countries() | holidays.list_supported_financial()
    nearest = suggest(str(value).upper(), [*known, *(f"{name}-{part}" for name in known for part in known[name])])
    raise ValueError(
        f"{str(value)!r} is no date, nor a place that the holidays library knows. "
        + (nearest if nearest.startswith("Did") else 'Write "US", "US-NY", "NYSE" or [2026-12-25].')
    )


def _days_of(year: int) -> list[date]:
    return [date.fromordinal(each) for each in range(date(year, 1, 1).toordinal(), date(year + 1, 1, 1).toordinal())]


@cache
def _days_off(place: str, year: int) -> frozenset[date]:
    """A holiday may be observed in the year before its own, or after."""
    own = _library(place, (year - 1, year, year + 1))
    return frozenset(day for day in _days_of(year) if not own.is_working_day(day))


def _library(place: str, years: Sequence[int]) -> Any:
    """Raises NotImplementedError for a place that it does not know."""
    import holidays

    name, _, region = place.partition("-")
    find = (
        holidays.financial_holidays
        if name in holidays.registry.EntityLoader.get_financial_codes()
        else holidays.country_holidays
    )
    return find(name, subdiv=region or None, years=years, expand=False)
