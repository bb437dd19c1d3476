"""What the page may show. A report gets mailed, and free text knows nothing of scopes or secrets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from replay_pipeline import duck
from replay_pipeline.errors import UsageError
from replay_pipeline.project.loading import Config
from replay_pipeline.project.settings import Source
from replay_pipeline.store import Store
from replay_pipeline.timeline.rule import Versions
from replay_pipeline.timeline.scope import scope

_URL = re.compile(r"\b[a-z][a-z0-9+.-]{0,30}://\S+", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONGEST = 600


@dataclass(frozen=True)
class Audience:
    """`tenants` is the scope, or empty for everyone. `others` are the known tenants outside it."""

    tenants: Sequence[str]
    others: frozenset[str]

    @classmethod
    def of(cls, config: Config, store: Store, tenants: Sequence[str]) -> "Audience":
        columns = {name: source.tenant for name, source in config.sources.items() if source.tenant}
        if tenants and not columns:
            raise UsageError("No source has a tenant column.", "Leave out --tenant.")
        allowed = scope(config, next(iter(columns)), tenants, not tenants) if columns else None
        if allowed is None:
            return cls((), frozenset())
        known = set(config.settings.project.tenants or ())
        with duck.connect() as db:
            for name, column in columns.items():
                stored = Versions.of(store.blobs, store.history(name), config.sources[name].snapshot_columns, None)
                found = duck.rows(db, f"SELECT DISTINCT {duck.name(column)}::VARCHAR FROM ({stored.query})")
                known.update(tenant for (tenant,) in found)
        return cls(allowed, frozenset(known.difference(allowed)))

    def sees_files_of(self, source: Source) -> bool:
        """A file's name, and the rows that a refusal quotes, may be any tenant's, even one that was never stored."""
        return not (self.tenants and source.tenant)

    def screened(self, text: str) -> str:
        """Free text, unless it names a tenant outside the scope."""
        folded = text.casefold()
        suspects = (name for name in map(str.casefold, self.others) if name in folded)
        if any(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", folded) for name in suspects):
            return "(withheld: it names a tenant outside this report)"
        return cleaned(text)


def cleaned(text: str) -> str:
    """Without urls, which may hold credentials, and without what would reorder or swamp the page."""
    text = _CONTROL.sub("\ufffd", _URL.sub("(url withheld)", text))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
