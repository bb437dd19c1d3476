"""Where Dagster keeps a project's run history."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg
from filelock import FileLock
from sqlalchemy.exc import DBAPIError

from replay_pipeline.errors import StoreError, missing_extra
from replay_pipeline.orchestration import internals
from replay_pipeline.project.loading import Config

if TYPE_CHECKING:
    from replay_pipeline.orchestration.internals.instance_config import InstanceRef

_log = logging.getLogger(__name__)
_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
"""
# Capturing a step's output would put a pipe between the progress bars and the terminal.
_NO_CAPTURE = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}
_PROMPT_QUEUE = {"run_queue": {"dequeue_interval_seconds": 1}}


def home_of(config: Config) -> Path:
    """DAGSTER_HOME if it is set, and else the project's own."""
    if not (given := os.environ.get("DAGSTER_HOME")):
        return prepare_home(config.own_dagster_home)
    home = Path(given).expanduser().resolve()
    if not home.is_dir():
        raise StoreError(f"DAGSTER_HOME is {given}, which is not a folder.", "Create it, or unset DAGSTER_HOME.")
    return home


def prepare_home(home: Path) -> Path:
    """Create a Dagster home. Existing files are kept, since the user may have edited them."""
    try:
        home.mkdir(exist_ok=True)
        with FileLock(home / ".lock"):
            for name, text in {"dagster.yaml": _SETTINGS, ".gitignore": "*\n"}.items():
                with suppress(FileExistsError), (home / name).open("x") as file:
                    file.write(text)
            # Dagster creates its databases on first use, and two processes doing so at once would collide.
            if not (home / "schedules").exists():
                with open_instance(home) as instance:
                    _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage
    except OSError as error:
        raise StoreError(
            f"Dagster's run history cannot be kept in {home}: {error}.", "Set DAGSTER_HOME to a writable folder."
        ) from None
    return home


def instance_ref(home: Path, overrides: Mapping[str, Any] | None = None) -> "InstanceRef":
    """The instance in a home. It gets a faster event log, if its dagster.yaml configures PostgreSQL or no storage."""
    internals.require("instance_config")
    from replay_pipeline.orchestration.internals.instance_config import InstanceRef, dagster_instance_config

    try:
        file = "dagster.yaml" if (home / "dagster.yaml").exists() else os.devnull  # Dagster would warn of its absence
        settings, _ = dagster_instance_config(str(home), file)
        quiet = {name: {"enabled": False} for name in ("telemetry", "nux") if name not in settings}
        faster = {} if {"storage", "event_log_storage"} & set(settings) else _faster_event_log(home)
        faster |= {} if {"run_coordinator", "run_queue", "concurrency"} & set(settings) else _PROMPT_QUEUE
        ref = InstanceRef.from_dir(str(home), config_filename=file, overrides={**quiet, **faster, **(overrides or {})})
    except Exception as error:  # YAML's errors, Dagster's and its parameter checks share no root
        raise StoreError(
            f"Dagster's settings in {home} cannot be used: {error}", "Correct dagster.yaml there."
        ) from None
    storages = (ref.storage_data, ref.run_storage_data, ref.event_storage_data, ref.schedule_storage_data)
    libraries = {storage.module_name.partition(".")[0] for storage in storages if storage}
    if "dagster_postgres" in libraries and not find_spec("dagster_postgres"):
        raise missing_extra(f"The PostgreSQL storage that {home / file} asks for", "postgres-instance")
    if (
        (events := ref.event_storage_data)
        and events.class_name == "PostgresEventLogStorage"
        and _has_faster_event_logs()
    ):
        ours = events._replace(module_name=f"{__package__}.postgres_event_log", class_name="PostgresEventLog")
        return ref._replace(storage_data=None, event_storage_data=ours)
    return ref


def _has_faster_event_logs() -> bool:
    if problem := internals.unavailable("event_log") or internals.unavailable("event_tables"):
        _log.info("%s Dagster's own, slower event log is used.", problem)
    return not problem


def _faster_event_log(home: Path) -> dict[str, Any]:
    """This is not saved in dagster.yaml. Its absolute path would make a copied project share the run history."""
    if not _has_faster_event_logs():
        return {}
    from replay_pipeline.orchestration.event_log import KeptOpenEventLog

    storage = {
        "module": KeptOpenEventLog.__module__,
        "class": KeptOpenEventLog.__name__,
        "config": {"base_dir": str(home / "history" / "runs")},
    }
    return {"event_log_storage": storage}


def open_instance(home: Path) -> dg.DagsterInstance:
    """The instance in a home, set up for runs in this process."""
    ref = instance_ref(home, _NO_CAPTURE)
    try:
        return dg.DagsterInstance.from_ref(ref)
    except Exception as error:  # dagster-postgres, which may be absent, wraps the driver's error in one of its own
        if not isinstance(error.__cause__, DBAPIError):
            raise
        reason = str(error.__cause__.orig).partition("\n")[0]
        raise StoreError(
            f"Dagster's database cannot be used: {reason}", f"Check the server, and dagster.yaml in {home}."
        ) from None
