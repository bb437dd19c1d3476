SELECT region, sum(amount * rate) AS total FROM stg JOIN accounts USING (account) GROUP BY region
