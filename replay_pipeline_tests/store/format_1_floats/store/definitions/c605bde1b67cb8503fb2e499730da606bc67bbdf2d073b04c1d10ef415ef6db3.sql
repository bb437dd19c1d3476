SELECT id, account, amount FROM payments WHERE amount < 1e9
