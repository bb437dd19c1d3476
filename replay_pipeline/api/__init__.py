"""Everything that the product does. `commands` write and `queries` do not; each takes a `ProjectContext`.

The command line and Dagster call these functions. `Project` offers the same to Python programs, with DataFrames.
"""
