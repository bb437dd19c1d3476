SELECT coalesce((SELECT balance FROM previous.balance), 0) + coalesce(sum(amount), 0) AS balance
FROM sales WHERE available_at >= $window_start
