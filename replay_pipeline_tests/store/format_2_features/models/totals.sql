SELECT sum(amount) AS total, arg_max(payer, amount) AS largest FROM payments
