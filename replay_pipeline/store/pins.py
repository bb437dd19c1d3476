"""Whether a source's log still holds what a published version was built from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from replay_pipeline.store.history import Seal
from replay_pipeline.store.ledger import ModelBuild, SourceVersion


class LogOutline(NamedTuple):
    """The checksum of each entry of a source's log, and the position of each partition's newest seal."""

    checksums: Sequence[str] = ()
    sealed: Mapping[str, int] = {}

    @classmethod
    def of(cls, checksums: Sequence[str], commits: Iterable[object]) -> Self:
        return cls(
            checksums, {key: each.position for each in commits if isinstance(each, Seal) for key in each.cutoffs}
        )


def pin_faults(
    key: str, asset: str, version: SourceVersion | ModelBuild, logs: Mapping[str, LogOutline | None]
) -> Iterator[tuple[str, str]]:
    """Each source whose log is at fault, with the problem. None stands for a log that is known to be damaged.

    A pin of format 1 has no checksum, so all that vouches for it is the seal that must follow it.
    """
    for source, pin in version.own_pins(asset).items():
        if (outline := logs.get(source, LogOutline())) is None:
            continue
        checksums, sealed = outline
        if pin.position > len(checksums):
            yield source, f"The log of {source} ends at commit {len(checksums)}, before a published pin."
        elif pin.sha256 and pin.sha256 != checksums[pin.position - 1]:
            yield source, f"The log of {source} has another commit {pin.position} than the one that was published from."
        elif isinstance(version, SourceVersion) and sealed.get(key, 0) <= pin.position:
            yield source, f"The log of {source} has lost the commit that sealed a published partition."
