"""Hide Dagster's warnings about features that this package uses, such as checks by partition. Users cannot fix them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg


@contextmanager
def ignore_dagster_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        for category in (dg.PreviewWarning, dg.BetaWarning, dg.SupersessionWarning, DeprecationWarning):
            warnings.simplefilter("ignore", category)
        yield
