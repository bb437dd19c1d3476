SELECT count(*) AS n FROM payments
