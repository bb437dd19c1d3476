"""A database log's `keys`: the identities that have gone missing from the table, and those that have returned."""

from dataclasses import replace
from typing import Any

from replay_pipeline import duck
from replay_pipeline.intake.arrivals import Arrival
from replay_pipeline.intake.commit_plan import CommitPlan
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.intake.validation import DeliveryValidator
from replay_pipeline.project.times import shifted
from replay_pipeline.store.history import History
from replay_pipeline.timeline.versions import absence_columns, absences, empty

PRESENT = "present"


def with_keys(
    ctx: IngestContext, history: History, validator: DeliveryValidator, arrival: Arrival, plan: CommitPlan
) -> CommitPlan:
    """Add the absences to a log's plan. The table `present` has what `keys` returned, if that was run."""
    before = absences(ctx.store.blobs, history, ctx.columns)
    if not (arrival.pending.has_keys or (before and arrival.pending.is_first_read)):
        return plan
    assert plan.whole
    columns, identity = absence_columns(ctx.semantics, ctx.columns), duck.names(ctx.semantics.identity)
    absent = f"SELECT {identity} FROM ({before or empty(columns)}) GROUP BY ALL HAVING arg_max(_retracted, _delivery)"
    known, later = (
        f"(SELECT DISTINCT {identity} FROM ({each.query})) ANTI JOIN ({absent}) USING ({identity})"
        for each in plan.whole
    )
    # Once `keys` is removed, a row can show that it has returned only by being read.
    present = PRESENT if arrival.pending.has_keys else "arrived"
    events = f"SELECT {identity}, false AS _retracted FROM ({absent}) SEMI JOIN {present} USING ({identity})"
    if arrival.pending.has_keys:
        events += f" UNION ALL SELECT {identity}, true FROM {later} ANTI JOIN {PRESENT} USING ({identity})"
    stated = arrival.own_time or arrival.received
    available = shifted(stated, ctx.source.delay)
    stamped = f"""
        SELECT *, {duck.instant(stated)} AS _stated_at, {duck.instant(available)} AS _available_at,
            {duck.instant(arrival.received)} AS _received_at, {arrival.position}::BIGINT AS _delivery,
            row_number() OVER (ORDER BY {identity}) AS _record
        FROM ({events})
    """
    changed = ctx.table("absences", stamped)
    if changed and arrival.pending.has_keys:
        gone = f"SELECT count(*) FROM {known} SEMI JOIN (FROM absences WHERE _retracted) USING ({identity})"
        left = f"SELECT count(*) FROM {present}"
        size, total, vanished = duck.row(ctx.db, f"SELECT ({left}), count(*), ({gone}) FROM {known}")
        validator.check_vanishing("keys", size, total, vanished, "the source")
    after = f"SELECT {duck.names(columns)} FROM absences UNION ALL {before or empty(columns)}" if changed else before
    whole = plan.whole[0].with_absences(before), plan.whole[1].with_absences(after)
    if not changed:
        return replace(
            plan, before=plan.before.with_absences(before), after=plan.after.with_absences(before), whole=whole
        )
    earliest = min(available, plan.earliest or available)

    def write() -> list[dict[str, Any]]:
        (fields,) = plan.write()
        own = {
            "absences": ctx.write("FROM absences", columns),
            "earliest": earliest,
            "added": fields["added"] + changed,
        }
        return [fields | own]

    return CommitPlan(*whole, earliest, write)
