SELECT sum(total) + (SELECT sum(payments_amount_sum_2d) FROM reviews) AS total FROM by_region
