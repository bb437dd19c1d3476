"""The example project and its story."""

from replay_pipeline.demo.story import run

__all__ = ["run"]
