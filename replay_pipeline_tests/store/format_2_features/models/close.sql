SELECT count(*) AS days, max(total) AS highest, add_business_days($partition_date, 1) AS due
FROM base.totals
WHERE _window_start >= $window_start AND _window_start < $window_end
