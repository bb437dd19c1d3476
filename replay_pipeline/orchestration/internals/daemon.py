"""Dagster's daemon, with a shorter wait between the steps of a backfill. Dagster has no setting for that."""

from dagster._daemon import controller
from dagster._daemon.cli import main

if __name__ == "__main__":
    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 2
    main()
