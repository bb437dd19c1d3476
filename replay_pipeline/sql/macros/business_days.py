"""`is_business_day` and `add_business_days`. They are macros, so a definition records the holidays that it uses."""

from functools import cache

from replay_pipeline.project.business_days import BusinessDays

IS_BUSINESS_DAY, ADD_BUSINESS_DAYS = NAMES = ("is_business_day", "add_business_days")
WITH_HOLIDAYS = "replay_is_business_date"
_YEARS = range(1970, 2070)


@cache
def definitions(days: BusinessDays) -> str:
    """Each year's list begins with the year. Its other numbers are a month and a day, as in 1225."""
    listed = [each.year for each in (*days.days_off, *days.workdays)] or [_YEARS.start]
    years, outside = range(min(listed), max(listed) + 1), "isodow(the_day) <= 5"
    if (known := days.known_years) is not None:
        years = range(max(known.start, _YEARS.start), min(known.stop, _YEARS.stop))
        outside = f"error('The holidays are known from {years.start} to {years[-1]}, and not for ' || the_day)"
    lines = ",\n".join(str([year, *(day.month * 100 + day.day for day in days.exceptions(year))]) for year in years)
    return f"""
CREATE MACRO {WITH_HOLIDAYS}(the_day) AS CASE WHEN year(the_day) BETWEEN {years.start} AND {years[-1]}
THEN (isodow(the_day) <= 5) <> list_contains(CAST('[
{lines}
]' AS INTEGER[][])[year(the_day) - {years.start - 1}], month(the_day) * 100 + day(the_day))
WHEN the_day IS NOT NULL THEN {outside} END;
CREATE MACRO {IS_BUSINESS_DAY}(moment) AS {WITH_HOLIDAYS}(CAST(moment AS DATE));
CREATE MACRO replay_business_date_within(origin, steps, slack) AS list_filter(
  list_transform(range(1, 2 * abs(steps) + slack), lambda step: origin + (sign(steps) * step)::INTEGER),
  lambda near: {WITH_HOLIDAYS}(near))[abs(steps)];
CREATE MACRO {ADD_BUSINESS_DAYS}(moment, how_many) AS list_transform(
  [{{'first': CAST(moment AS DATE), 'steps': CAST(how_many AS INTEGER)}}],
  lambda given: CASE WHEN given['first'] IS NULL OR given['steps'] IS NULL THEN NULL
    WHEN given['steps'] = 0 THEN given['first']
    ELSE coalesce(
      replay_business_date_within(given['first'], given['steps'], 5),
      replay_business_date_within(given['first'], given['steps'], 370),
      error('There is no business day for a year from ' || given['first'])) END)[1];
"""
