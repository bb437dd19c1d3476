"""`store.json`: the store's id, its format, and the features that a release needs to use it."""

import uuid
from typing import Self

from pydantic import ValidationError

from replay_pipeline.errors import StoreError
from replay_pipeline.store.files import Files
from replay_pipeline.store.log import Record

FORMAT = 2
CHANGE_FILES, PUSHDOWN, ONE_ANSWER = "change-files", "pushdown", "one-answer"
ABSENCES, GROUPED_DUMPS, REREADS = "absences", "grouped-dumps", "rereads"
DELETIONS, POLLS, REINSERTS = "deletions", "polls", "reinserts"
CARRIED_ERASURES, RENAMES, CALENDARS = "carried-erasures", "renames", "calendars"
FEATURES = frozenset(
    {ABSENCES, CARRIED_ERASURES, CHANGE_FILES, DELETIONS, GROUPED_DUMPS, POLLS, PUSHDOWN, REINSERTS, RENAMES, REREADS}
    | {ONE_ANSWER, CALENDARS}
)
MARKER = "store.json"


class Marker(Record):
    format: int
    id: str
    features: list[str] = []

    @classmethod
    def new(cls) -> Self:
        return cls(format=FORMAT, id=str(uuid.uuid4()))

    @classmethod
    def read(cls, files: Files) -> Self | None:
        """None where there is no store. Raises StoreError for one that this release cannot use."""
        folders = set(files.list(""))
        content = files.read(MARKER)
        if content is None and not folders & {"history", "ledger", "heads"}:
            return None
        place = f"The store at {files.location}"
        try:
            marker = cls.model_validate_json(content or b"")
        except ValidationError:
            raise StoreError(f"{place} has no readable {MARKER}.", "Restore that file from a backup.") from None
        if marker.format > FORMAT:
            problem = f"{place} has format {marker.format}; this release reads up to {FORMAT}."
            raise StoreError(problem, "Upgrade replay-pipeline.")
        # A feature that is taken up later is a file of its own, so that two writers cannot drop each other's.
        listed = [name for name in files.list("features") if not name.startswith(".")] if "features" in folders else []
        # A feature's file is empty, which tells it from a stray one.
        added = [name for name in listed if name in FEATURES or files.read(f"features/{name}") == b""]
        if unknown := sorted({*marker.features, *added} - FEATURES):
            problem = f"{place} needs the feature{'s' if len(unknown) > 1 else ''} {', '.join(unknown)}"
            raise StoreError(f"{problem}, which this release lacks.", "Upgrade replay-pipeline.")
        return marker.model_copy(update={"features": sorted({*marker.features, *added})})

    @property
    def content(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"
