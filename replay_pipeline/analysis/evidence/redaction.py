"""What may be said of a file or of a reason. Either is free text, and may hold a secret or an erased value."""

import re
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from replay_pipeline.analysis.report.text import cleaned
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import DATABASE, Origin
from replay_pipeline.store.maintenance import Erasure

_ROOT = r"(?:~\w*/|\.{0,2}/|[A-Za-z]:[\\/]|\\\\)"
_PATH = re.compile(rf"""(?<![\w<)%])(?:(["'`]){_ROOT}.+?\1|{_ROOT}\S+)""")


class Redaction:
    """The store keeps no erased value to search for, so after any erasure all such text is withheld."""

    def __init__(self, config: Config, store: StoreView, tenants: Sequence[str]) -> None:
        self.tenants, self._store = tenants, store
        self._has_erased = any(isinstance(each, Erasure) for each in store.maintenance.entries)
        written = tomllib.loads((config.root / PROJECT_FILE).read_text(encoding="utf-8-sig")).get("sources", {})
        self._patterns = {name: PurePosixPath(each.get("path", DATABASE)).name for name, each in written.items()}

    def reason(self, text: str | None) -> str | None:
        if self.tenants or not text:
            return None
        if self._has_erased:
            return "(withheld, since it might hold a value that was erased)"
        return _PATH.sub("(path withheld)", cleaned(text))

    def file(self, source: str, origin: Origin) -> str | None:
        """Its name without the folders, and only if the project file accounts for that without the environment."""
        name, pattern = PurePosixPath(origin.path).name, self._patterns.get(self._store.names.today(source), "")
        if self.tenants or self._has_erased or "${" in pattern or not (name == pattern or fnmatchcase(name, pattern)):
            return None
        return cleaned(name)
