"""What a SELECT needs of its inputs, read from DuckDB's parse tree. Whatever is not understood needs everything.

`row_wise.py` finds the queries that can run once over all versions, `windows.py` the rows that a WHERE can keep, and
`columns.py` the columns that are used.
"""
