-- $as_of is the partition's cutoff. With current_timestamp here, no rerun would match.
SELECT order_id, region, amount, due_at
FROM orders
WHERE NOT shipped AND due_at < $as_of
