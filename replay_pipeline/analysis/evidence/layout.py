"""Rewritten SQL is one long line. A reviewer gets it in lines."""

import duckdb

_CLAUSES = (b"SELECT ", b"FROM ", b"WHERE ", b"GROUP BY ", b"HAVING ", b"QUALIFY ", b"ORDER BY ", b"LIMIT ", b"UNION ")
_WIDTH, _DEEPEST = 100, 12


def in_lines(sql: str) -> str:
    """A line ends only at a space between two tokens, so the meaning stays.

    >>> print(in_lines("SELECT 'é FROM b' FROM (SELECT 1 FROM t) WHERE true"))
    SELECT 'é FROM b'
    FROM (SELECT 1
      FROM t)
    WHERE true
    """
    if "\n" in sql:
        return sql
    text, lines, depth = sql.encode(), [b""], 0
    starts = sorted({0, *(offset for offset, _ in duckdb.tokenize(sql))})
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        token = text[start:end]
        if lines[-1].endswith(b" ") and (text.startswith(_CLAUSES, start) or len(lines[-1]) > _WIDTH):
            lines[-1:] = lines[-1].rstrip(b" "), b"  " * min(depth, _DEEPEST)
        lines[-1] += token
        depth += token.startswith(b"(") - token.startswith(b")")
    return b"\n".join(lines).decode()
