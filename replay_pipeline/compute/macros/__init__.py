"""Macros and variables. They are written out into a query, so that all else, the fast paths too, sees plain SQL."""

from replay_pipeline.compute.macros.library import Library

__all__ = ["Library"]
