SELECT region, count(*) AS orders, sum(amount) AS revenue
FROM orders
WHERE placed_at >= $window_start AND placed_at < $window_end
GROUP BY region
