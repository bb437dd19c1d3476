"""What the sender and the reviewer must know about an evidence folder, even though its check passes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from replay_pipeline.analysis.evidence.check import NOT_RUN
from replay_pipeline.analysis.evidence.records import Records
from replay_pipeline.analysis.evidence.tables import Item
from replay_pipeline.wording import count, format_list

_CHANGES = {"delivery": "backdated delivery", "revocation": "revocation", "reread": "reread"}


def notes_on(items: Sequence[Item], records: Records, version: int, tenants: Sequence[str]) -> Iterator[str]:
    own = [each.status for each in records.history if each.version == version]
    if (newest := max(each.version for each in records.history)) > version:
        yield f"This version was later replaced. The newest is version {newest}."
    elif (last := next((each for each in reversed(own) if each != "erased"), None)) in ("mismatch", "acknowledged"):
        outcome = "That was accepted without a new version" if last == "acknowledged" else "No new version is published"
        yield f"A later rerun gave other rows than this version has. {outcome}."
    yield from _on_later_changes(records, tenants)
    if "erased" in own:
        yield "An erasure of personal data has changed this version. These are its rows and its digest since then."
    elif erased := [name for name, each in records.tables.items() if each.erasures]:
        yield f"An erasure of personal data has changed {format_list(erased)}, but not the rows of this version."
    if gaps := [name for name, each in records.tables.items() if each.allowed_gaps]:
        yield f"Some input was known to be missing when {format_list(gaps)} was published."
    if tenants and not items[-1].is_whole:
        yield f"These are only the published rows of {format_list(tenants)}, so their digest is not the version's."
    if given := [each.table.name for each in items if each.table.given and each.node.kind not in ("source", "seed")]:
        yield f"Taken as given, and not recomputed: {format_list(given, most=len(given))}."
    if unrun := [each.table.name for each in items if each.finding == NOT_RUN]:
        yield (
            f"For {format_list(unrun, most=len(unrun))}, DuckDB alone cannot run the SQL as written. The check cannot "
            "show that it accounts for the rows, so compare it with the SQL that is run."
        )
    if unshown := [each.table.name for each in items if not each.is_shown and each.finding != NOT_RUN]:
        yield (
            f"For {format_list(unshown, most=len(unshown))}, the SQL as written does not give the same rows in DuckDB "
            "alone, as happens with ties, or where a last digit is rounded. The check cannot show that there is no "
            "other reason."
        )


def _on_later_changes(records: Records, tenants: Sequence[str]) -> Iterator[str]:
    whose = ", which may concern other tenants only" if tenants else ""
    for name, record in records.tables.items():
        if kinds := Counter(_CHANGES[each.kind] for each in record.changed_since):
            changes = format_list([count(number, kind) for kind, number in kinds.items()])
            yield (
                f"The data behind {name} was later changed by {changes}{whose}. "
                "The folder has the rows from before that."
            )
        if record.restated_since:
            periods = format_list([*record.restated_since])
            yield (f"{name} was later restated for {periods}. The folder has the rows from before that.")
