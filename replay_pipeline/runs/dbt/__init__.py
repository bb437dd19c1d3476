"""Compare dbt's models with what the real `dbt build` gives. A rerun would repeat a difference, and match."""
