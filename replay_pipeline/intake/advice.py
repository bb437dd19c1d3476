"""Warnings about a source that works, but probably not as was meant. `check` and `ingest` give them."""

import glob
import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from replay_pipeline.intake.commits.delta import enclosing_table
from replay_pipeline.intake.read_settings import reread_advice
from replay_pipeline.project.columns import header_key
from replay_pipeline.project.listing import stored_path
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.store.history import History


def advice(config: Config, name: str, history: History) -> Iterator[str]:
    source = config.sources[name]
    if due := reread_advice(config, name, history):
        yield due
    if source.path and not is_s3(source.path) and not source.has_commits:
        fixed = takewhile(lambda part: not glob.has_magic(part), Path(os.path.expanduser(source.path)).parts[:-1])
        read = [each.origin.path for each in history.live[-1:]]
        for table in filter(None, (enclosing_table(config.root / each) for each in (os.path.join(*fixed, "_"), *read))):
            yield (
                f"{name}: its files belong to a Delta table, and they keep the rows that the table has deleted.\n"
                f'Set path = "{stored_path(config, table, name)}", kind = "dump" and available = "delta", under a new '
                "source name if anything is stored."
            )
            break
    if source.kind == "log" and not source.query and "dbtvalidto" in map(header_key, source.columns):
        yield (
            f"{name}: this is a dbt snapshot. Read as it is, its deleted rows stay, and dbt_valid_to tells "
            "each partition "
            "when a row will change.\n`replay init DIR --from FILE` drafts the query that reads it rightly."
        )
