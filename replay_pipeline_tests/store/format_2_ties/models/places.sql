SELECT a.id, b.id AS other FROM payments AS a JOIN payments AS b USING (customer)
QUALIFY row_number() OVER (PARTITION BY customer ORDER BY a.paid_at DESC) <= 2
