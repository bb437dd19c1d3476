"""Publish, rerun, compare, explain and restate."""
