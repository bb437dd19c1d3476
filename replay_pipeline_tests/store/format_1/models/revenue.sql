SELECT region, count(*) AS sales, sum(amount) AS revenue FROM sales LEFT JOIN shops USING (shop) GROUP BY region
