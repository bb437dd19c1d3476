SELECT customer, sum(amount) AS total, avg(amount) AS mean, stddev(amount) AS spread FROM payments GROUP BY customer
