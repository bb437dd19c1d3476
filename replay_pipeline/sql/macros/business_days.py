"""`is_business_day` and `add_business_days`. They are macros, so a definition records the holidays that it uses."""

from functools import cache

from replay_pipeline.project.business_days import BusinessDays

IS_BUSINESS_DAY, ADD_BUSINESS_DAYS = NAMES = ("is_business_day", "add_business_days")
WITH_HOLIDAYS = "_is_business_date"
_YEARS = range(1970, 2070)


@cache
def definitions(days: BusinessDays) -> str:
    """Each year's list begins with the year. Its other numbers are a month and a day, as in 1225."""
    listed = [each.year for each in (*days.days_off, *days.workdays)] or [_YEARS.start]
    years, outside = range(min(listed), max(listed) + 1), "isodow(_day) <= 5"
    if (known := days.known_years) is not None:
        years = range(max(known.start, _YEARS.start), min(known.stop, _YEARS.stop))
        outside = f"error('The holidays are known from {years.start} to {years[-1]}, and not for ' || _day)"
    lines = ",\n".join(str([year, *(day.month * 100 + day.day for day in days.exceptions(year))]) for year in years)
    return f"""
CREATE MACRO {WITH_HOLIDAYS}(_day) AS CASE WHEN year(_day) BETWEEN {years.start} AND {years[-1]}
THEN (isodow(_day) <= 5) <> list_contains(CAST('[
{lines}
]' AS INTEGER[][])[year(_day) - {years.start - 1}], month(_day) * 100 + day(_day))
WHEN _day IS NOT NULL THEN {outside} END;
CREATE MACRO {IS_BUSINESS_DAY}(_moment) AS {WITH_HOLIDAYS}(CAST(_moment AS DATE));
CREATE MACRO _business_date_within(_first, _steps, _slack) AS list_filter(
  list_transform(range(1, 2 * abs(_steps) + _slack), lambda _step: _first + (sign(_steps) * _step)::INTEGER),
  lambda _near: {WITH_HOLIDAYS}(_near))[abs(_steps)];
CREATE MACRO {ADD_BUSINESS_DAYS}(_moment, _number) AS list_transform(
  [{{'first': CAST(_moment AS DATE), 'steps': CAST(_number AS INTEGER)}}],
  lambda _given: CASE WHEN _given['first'] IS NULL OR _given['steps'] IS NULL THEN NULL
    WHEN _given['steps'] = 0 THEN _given['first']
    ELSE coalesce(
      _business_date_within(_given['first'], _given['steps'], 5),
      _business_date_within(_given['first'], _given['steps'], 370),
      error('There is no business day for a year from ' || _given['first'])) END)[1];
"""
