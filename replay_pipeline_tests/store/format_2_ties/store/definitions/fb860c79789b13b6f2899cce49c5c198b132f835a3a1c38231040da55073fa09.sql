SELECT sum(total) AS total FROM totals
