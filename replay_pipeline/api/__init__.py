"""The verbs: `Verbs` for the command line and Dagster, and `Project`, the same with DataFrames."""
