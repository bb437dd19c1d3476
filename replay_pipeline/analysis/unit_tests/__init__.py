"""`replay test`: a model's result on made-up rows, compared with the rows that are expected."""

from replay_pipeline.analysis.unit_tests.drafting import draft
from replay_pipeline.analysis.unit_tests.files import load
from replay_pipeline.analysis.unit_tests.running import TestResult, run

__all__ = ["TestResult", "draft", "load", "run"]
