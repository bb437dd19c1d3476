CREATE MACRO add_business_days(moment, how_many) AS list_transform(
  [{'first': CAST(moment AS DATE), 'steps': CAST(how_many AS INTEGER)}],
  lambda given: CASE WHEN given['first'] IS NULL OR given['steps'] IS NULL THEN NULL
    WHEN given['steps'] = 0 THEN given['first']
    ELSE coalesce(
      replay_business_date_within(given['first'], given['steps'], 5),
      replay_business_date_within(given['first'], given['steps'], 370),
      error('There is no business day for a year from ' || given['first'])) END)[1];
CREATE MACRO replay_business_date_within(origin, steps, slack) AS list_filter(
  list_transform(range(1, 2 * abs(steps) + slack), lambda step: origin + (sign(steps) * step)::INTEGER),
  lambda near: replay_is_business_date(near))[abs(steps)];
CREATE MACRO replay_is_business_date(the_day) AS CASE WHEN year(the_day) BETWEEN 2026 AND 2026
THEN (isodow(the_day) <= 5) <> list_contains(CAST('[
[2026, 101, 106]
]' AS INTEGER[][])[year(the_day) - 2025], month(the_day) * 100 + day(the_day))
WHEN the_day IS NOT NULL THEN isodow(the_day) <= 5 END;
SELECT count(*) AS days, max(total) AS highest, add_business_days($partition_date, 1) AS due
FROM base.totals
WHERE _window_start >= $window_start AND _window_start < $window_end
