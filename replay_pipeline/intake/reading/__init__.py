"""Read a file or an Arrow table into a typed DuckDB view. docs/files.md states the rules.

A format's module gives untyped columns (`raw.py`), which a source's query may reshape (`reshaping.py`). `staging.py`
casts the plain values in one pass, `fallback.py` parses the rest, and `incoming_view.py` applies time zones and creates
the view.
"""

from replay_pipeline.intake.reading.inference import InferredSettings, infer_settings
from replay_pipeline.intake.reading.reader import ReadResult, read_input, read_request

__all__ = ["InferredSettings", "ReadResult", "infer_settings", "read_input", "read_request"]
