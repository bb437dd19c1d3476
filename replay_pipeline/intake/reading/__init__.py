"""The bytes of one file, or an Arrow table, as a typed DuckDB table. docs/files.md states the rules."""

from replay_pipeline.intake.reading.proposal import Survey, survey
from replay_pipeline.intake.reading.reader import Reading, read_arrow, read_file

__all__ = ["Reading", "Survey", "read_arrow", "read_file", "survey"]
