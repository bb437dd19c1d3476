SELECT amount, account, id FROM payments WHERE amount < 1e9
