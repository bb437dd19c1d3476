SELECT seat, seat IN (SELECT id::INTEGER FROM payments) AS paid FROM range(200) AS seats(seat)
