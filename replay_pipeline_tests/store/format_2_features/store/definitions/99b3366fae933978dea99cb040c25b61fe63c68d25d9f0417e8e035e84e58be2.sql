SELECT seat, seat IN (SELECT id FROM sales) AS paid FROM range(200) AS seats(seat)
