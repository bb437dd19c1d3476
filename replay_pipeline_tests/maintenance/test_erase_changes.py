"""An erasure holds through a change of a source's columns, key or name, or else that change is refused."""

import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline_tests.intake.databases import sqlite  # noqa: F401
from replay_pipeline_tests.intake.helpers import assert_accepted, ingested
from replay_pipeline_tests.maintenance.helpers import EMAIL, assert_sound, deliver, erase, everything, traces
from replay_pipeline_tests.runs.helpers import DAYS, edit, stored
from replay_pipeline_tests.store.formats import copy_project
from replay_pipeline_tests.support import statuses, tuples

ROWS = [f"001,{DAYS[0]}T10:00,bo@example.com,1", f"002,{DAYS[0]}T10:00,{EMAIL},20", f"003,{DAYS[0]}T10:00,cy@x.org,300"]
LATER = [f"002,{DAYS[1]}T10:00,{EMAIL},21", f"004,{DAYS[1]}T10:00,di@example.com,4000"]
SEEN = 'seen = "timestamp"'


def declare(folder, columns='id = "integer", email = "text"', key="id", more="", name="people", kind="log"):
    folder.configure(
        f'[sources.{name}]\npath = "data/*.csv"\nkind = "{kind}"\navailable = {{ column = "seen" }}\n'
        f'key = {[key] if key else []}\ncolumns = {{ {columns}, {SEEN}, spent = "integer" }}\n{more}',
        end=DAYS[1],
    )
    folder.write("models/copied.sql", f"FROM {name}")
    return folder


def started(folder, *arguments, rows=ROWS, **options):
    deliver(declare(folder, *arguments, **options), "first", *rows), folder.backfill(end=DAYS[0])
    return folder


def spent(folder, source="people"):
    return sorted(folder.api.asof(source, DAYS[4])["spent"].to_pylist())


TEXT = 'id = "text", email = "text"'
RENAMED = {"columns": 'customer = "integer", mail = "text"', "key": "customer"}
RENAMED["more"] = 'headers = { customer = "id", mail = "email" }'
CHANGES = {
    "to text": ({}, {"columns": TEXT}),
    "from text": ({"columns": TEXT}, {}),
    "to a decimal": ({}, {"columns": 'id = "decimal(5,1)", email = "text"'}),
    "headers": ({}, RENAMED),
    "headers and type": ({}, RENAMED | {"columns": 'customer = "text", mail = "text"'}),
    "another key": ({}, {"key": "email"}),
    "another key, without the first": ({}, {"columns": 'email = "text"', "key": "email"}),
    "a key at last": ({"key": None}, {}),
    "no key any more": ({}, {"key": None}),
    "to dumps": ({}, {"columns": TEXT, "kind": "dump", "more": "max_vanish = 1.0"}),
    "a query": ({}, {"columns": TEXT, "more": 'query = "FROM file ORDER BY id DESC"'}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_she_stays_erased(folder, change):
    before, after = CHANGES[change]
    erase(started(folder, **before), {"id": "002"})
    assert_accepted(declare(folder, **after), reread=True)
    assert spent(folder) == [1, 300]
    deliver(folder, "later", *LATER), folder.api.ingest(), folder.api.restate(all=True, reason="new"), folder.backfill()
    assert (spent(folder), traces(folder)) == ([4000] if change == "to dumps" else [1, 300, 4000], [])
    assert folder.api.fsck().damage == []


@pytest.mark.parametrize("change", CHANGES)
def test_she_is_also_erased_from_what_was_stored_before_the_change(folder, change):
    before, after = CHANGES[change]
    deliver(started(folder, **before), "wrong", f"002,{DAYS[0]}T11:00,Zq7old@example.com,22"), folder.api.ingest()
    folder.api.revoke("people", "data/wrong.csv", reason="wrong")
    declare(folder, **after).api.ingest(reread=True), folder.api.restate(all=True, reason="new")
    rows = everything(folder)
    assert erase(folder, {"customer" if "headers" in change else "id": "002"}).succeeded
    assert traces(folder) == []
    assert everything(folder) == {at: [row for row in own if row["spent"] != 20] for at, own in rows.items()}


def test_a_renamed_key_is_read_under_either_name(folder):
    rows = [*ROWS, f"001,{DAYS[0]}T11:00,bo@example.org,2"]
    (
        started(folder, rows=rows),
        declare(folder, 'customer = "integer", email = "text"', "customer", 'headers.customer = "id"'),
    )
    folder.api.ingest(reread=True), folder.write("models/new.sql", "SELECT customer, spent FROM people")
    assert statuses(folder.backfill(end=DAYS[0])) == ["match", "mismatch", "published"]
    assert sorted(tuples(folder.api.show("new", DAYS[0]))) == [(1, 2), (2, 20), (3, 300)]


def test_two_people_whom_a_former_type_took_for_one(folder):
    started(folder, rows=[*ROWS, f"2,{DAYS[0]}T11:00,di@example.com,4"])
    declare(folder, TEXT).api.ingest(reread=True)
    assert erase(folder, {"id": "002"}).succeeded
    assert (spent(folder), traces(folder)) == ([1, 4, 300], [])
    assert sorted(folder.api.show("copied", DAYS[0])["spent"].to_pylist()) == [1, 4, 300]
    deliver(folder, "later", *LATER, f"2,{DAYS[1]}T11:00,di@example.com,5"), folder.api.ingest()
    assert spent(folder) == [1, 5, 300, 4000]


def test_a_number_is_known_in_text_after_her_line_is_gone(folder):
    rows = [row.lstrip("0") for row in ROWS]
    erase(started(folder, rows=rows), {"id": 2}), deliver(folder, "first", *rows[::2])
    deliver(declare(folder, TEXT), "later", *LATER), folder.api.ingest(reread=True)
    assert (spent(folder), traces(folder)) == ([1, 300, 4000], [])


@pytest.mark.parametrize("reread", [False, True])
def test_values_stay_null_under_another_name(folder, reread):
    erase(started(folder), columns="email")
    declare(folder, 'id = "integer", mail = "text"', more='headers = { mail = "email" }')
    deliver(folder, "later", *LATER), folder.api.ingest(reread=reread)
    assert (spent(folder), traces(folder)) == ([1, 21, 300, 4000], [])
    assert erase(folder, {"mail": EMAIL}).succeeded
    assert spent(folder) == [1, 300, 4000]


def test_a_databases_column_under_another_name(sqlite):  # noqa: F811
    sqlite.run(
        "CREATE TABLE stock (id integer, value integer, email text)", f"INSERT INTO stock VALUES (1, 1, '{EMAIL}')"
    )
    sqlite.declare(more='email = "text"').ingest()
    erase(sqlite.folder, source="stock", columns="email")
    with pytest.raises(ProjectError, match="email has gone and mail is new"):
        sqlite.declare("SELECT id, value, email AS mail FROM stock", more='mail = "text"').ingest()
    for headers in ('[sources.stock.headers]\nmail = "email"', ""):
        sqlite.run("UPDATE stock SET value = value + 1")
        sqlite.declare("SELECT id, value, email AS mail FROM stock", more=f'mail = "text"\n{headers}').ingest()
    assert tuples(sqlite.folder.api.asof("stock", "2200-01-01"), "value", "mail") == [(3, None)]


AS_CUSTOMER = 'query = "SELECT id AS customer, * EXCLUDE (id) FROM file"\n'
# The first settings, how she is erased, the new settings, the refusal, and the settings that follow its remedy.
REFUSED = {
    "text whose spelling is lost": ({"columns": TEXT}, {}, {}, "as text, and no delivered file", {"columns": TEXT}),
    "a rename that nothing shows": (
        {},
        {},
        {"columns": 'customer = "integer", email = "text"', "key": "customer", "more": AS_CUSTOMER},
        "headers",
        RENAMED | {"more": AS_CUSTOMER + RENAMED["more"]},
    ),
    "a query that respells her": (
        {"columns": TEXT},
        {},
        {"columns": TEXT, "more": "query = \"SELECT 'C' || id AS id, * EXCLUDE (id) FROM file\""},
        "Let the key's values stay",
        {"columns": TEXT, "more": 'query = "FROM file"'},
    ),
    "a key that is NULL": ({}, {"columns": "email"}, {"key": "email"}, "cannot identify", {}),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_change_that_it_cannot_be_carried_through_is_refused(folder, case):
    before, how, after, message, remedy = REFUSED[case]
    erase(started(folder, **before), {"id": "002"}, **how)
    if "is lost" in case:
        deliver(folder, "first", *ROWS[::2])
    log = folder.api.store().log("people").entries
    done = declare(folder, **after).replay("ingest", "--reread", status=2)
    assert message in done.stderr
    assert (declare(folder, **before).api.store().log("people").entries, traces(folder)) == (log, [])
    deliver(declare(folder, **remedy), "later", *LATER), folder.api.ingest(reread=True)
    assert (spent(folder), traces(folder)) == ([1, 21, 300, 4000] if how else [1, 300, 4000], [])


def test_a_new_query_needs_a_reread(folder):
    erase(started(folder))
    deliver(declare(folder, more='query = "FROM file"'), "later", *LATER)
    assert "--reread" in folder.replay("ingest", status=2).stderr
    folder.api.ingest(reread=True)
    assert spent(folder) == [1, 300, 4000]


def test_a_zone_under_which_another_row_would_be_taken_for_hers(folder):
    started(folder, key="seen", rows=[ROWS[1], f"001,{DAYS[0]}T11:00,bo@example.com,1"])
    erase(folder)
    with pytest.raises(ProjectError, match="would now be taken for an erased one"):
        declare(folder, key="seen", more='timezone = "Europe/Oslo"').api.ingest(reread=True)


def test_a_renamed_source_keeps_its_history_and_erasures(folder):
    erase(started(folder))
    deliver(declare(folder, name="persons"), "later", *LATER)
    before = stored(folder)
    assert 'renamed_from = "people"' in folder.replay("backfill", "--direct", status=2).stderr
    assert stored(folder) == before
    assert spent(declare(folder, name="persons", more='renamed_from = "people"'), "persons") == [1, 300]
    assert "no longer in the project" not in folder.replay("backfill", "--direct").stderr
    declare(folder, name="persons")
    assert (spent(folder, "persons"), traces(folder)) == ([1, 300, 4000], [])
    assert set(folder.api.status()["status"].to_pylist()) == {"published"}
    for name, email in ("people", "bo@example.com"), ("persons", "cy@x.org"):
        assert (erase(folder, {"email": email}, name).succeeded, traces(folder, email)) == (True, [])
    assert spent(declare(folder, name="people"), "people") == [4000]
    assert_sound(declare(folder, name="persons"))


def test_a_late_delivery_is_noticed_and_settled_across_a_rename(folder):
    deliver(started(folder), "late", f"005,{DAYS[0]}T10:00,ed@example.com,5")
    declare(folder, name="persons", more='renamed_from = "people"')
    assert statuses(folder.backfill(end=DAYS[0])) == ["mismatch", "mismatch"]
    assert len(folder.api.show("persons", DAYS[0])) == 3
    assert tuples(folder.api.status(end=DAYS[0]), "status") == [("mismatch",)] * 2
    folder.api.acknowledge(all=True, reason="closed")
    assert tuples(folder.api.status(end=DAYS[0]), "status") == [("acknowledged",)] * 2


@pytest.mark.parametrize("answer", ["renamed_from = false", "retired"])
def test_a_source_that_starts_afresh_on_the_same_files_does_not_bring_her_back(folder, answer):
    erase(started(folder))
    declare(folder, TEXT, name="persons", more=answer.replace("retired", ""))
    if answer == "retired":
        folder.api.acknowledge(select="people", reason="gone")
    folder.api.ingest()
    assert (spent(folder, "persons"), traces(folder)) == ([1, 300], [])
    with pytest.warns(UserWarning, match="people holds one of her values"):
        folder.api.erase("persons", {"email": "cy@x.org"}, reason="request 8")
    assert (erase(folder, {"email": "cy@x.org"}).succeeded, traces(folder, "cy@")) == (True, [])


def test_an_older_copy_of_the_table_is_erased_too(folder):
    started(folder), declare(folder, name="persons", more="renamed_from = false").api.ingest()
    assert (erase(folder, {"id": 2}, "persons").succeeded, traces(folder)) == (True, [])


def test_a_new_source_that_the_erasures_do_not_reach_is_pointed_out(folder):
    erase(started(folder))
    declare(folder, name="persons", more='renamed_from = false\nquery = "FROM file"')
    assert "The erasures of people do not apply" in folder.replay("ingest").stderr


def test_a_renamed_source_is_still_the_previous_one_and_restates(folder):
    declare(folder).write("models/before.sql", "SELECT count(*) AS n FROM previous.people")
    deliver(folder, "first", *ROWS), folder.backfill()
    (
        declare(folder, name="persons", more='renamed_from = "people"'),
        edit(folder, "models/before.sql", "people", "persons"),
    )
    assert set(statuses(folder.backfill())) == {"match"}
    deliver(folder, "late", f"005,{DAYS[0]}T10:00,ed@example.com,5"), folder.api.ingest()
    folder.api.restate(all=True, reason="late")
    assert tuples(folder.api.show("before", DAYS[1])) == [(4,)]
    assert_sound(folder)


@pytest.mark.parametrize("kind", ["log", "dump"])
def test_stored_rows_follow_a_rename_when_their_file_is_gone(folder, kind):
    erase(started(folder, kind=kind)), (folder.root / "data/first.csv").unlink()
    declare(folder, **RENAMED, kind=kind).api.ingest(reread=True)
    assert tuples(folder.api.asof("people", DAYS[4]), "customer", "mail") == [(1, "bo@example.com"), (3, "cy@x.org")]
    deliver(folder, "later", *LATER), folder.api.ingest()
    assert (spent(folder)[-1], traces(folder)) == (4000, [])


def test_a_polled_tables_key_under_another_name(sqlite):  # noqa: F811
    sqlite.run(
        "CREATE TABLE stock (id integer, value integer, email text)",
        f"INSERT INTO stock VALUES (1, 1, '{EMAIL}'), (2, 2, 'bo@example.com'), (3, 3, 'cy@example.com')",
    )
    sqlite.declare(more='email = "text"').ingest()
    sqlite.run("DELETE FROM stock WHERE id = 3"), sqlite.folder.api.ingest(), erase(sqlite.folder, source="stock")
    file = sqlite.folder.root / "replay.toml"
    text = file.read_text().replace('id = "integer"', 'item = "integer"').replace('["id"]', '["item"]')
    file.write_text(f'{text}\n[sources.stock.headers]\nitem = "id"\n')
    sqlite.folder.api.ingest(reread=True)
    assert tuples(sqlite.folder.api.asof("stock", "2200-01-01"), "item") == [(2,)]


def test_a_new_column_that_repeats_a_value_which_is_to_be_null(folder):
    erase(started(folder), columns="email")
    query = "query = \"SELECT *, 'to: ' || upper(email) AS line, 'x' AS other FROM file\""
    declare(folder, 'id = "integer", email = "text", line = "text", other = "text"', more=query).api.ingest(reread=True)
    rows = tuples(folder.api.asof("people", DAYS[4]), "line", "other")
    assert (rows, traces(folder)) == ([("to: BO@EXAMPLE.COM", "x"), (None, "x"), ("to: CY@X.ORG", "x")], [])


# The settings that she is reread under in turn, and a later row of someone else that an old hash would have matched.
OTHERS = {
    "a number that was spelled once": ([{"columns": TEXT}], f"2,{DAYS[1]}T10:00,di@example.com,7"),
    "a tenant": ([{"more": 'tenant = "spent"'}], f"002,{DAYS[1]}T10:00,di@example.com,7"),
    "a key that was put right": ([{"key": "spent"}, {}], f"009,{DAYS[1]}T10:00,di@example.com,20"),
}


@pytest.mark.parametrize("case", OTHERS)
def test_nobody_else_is_taken_for_her_after_a_change(folder, case):
    changes, row = OTHERS[case]
    erase(started(folder), {"id": 2})
    for each in (*changes, changes[-1] | {"kind": "log"}):
        declare(folder, **each).api.ingest(reread=True)
    deliver(folder, "later", row, f"002,{DAYS[1]}T11:00,{EMAIL},20")
    assert "An erasure keeps out 1 row." in folder.replay("ingest").stderr
    assert (traces(folder), bool(traces(folder, "di@example.com"))) == ([], True)


def test_a_dump_that_has_only_her(folder):
    erase(started(folder, kind="dump", rows=[ROWS[1]]))
    deliver(folder, "later", LATER[0])
    assert (ingested(folder)[-1], "refused" in ingested(folder, reread=True), traces(folder)) == ("stored", False, [])


def test_the_value_that_found_her_is_blanked_in_a_log_without_a_key(folder):
    rows = [row.replace("002", "Zq7ann") for row in ROWS]
    erase(started(folder, TEXT, key=None, rows=rows))
    deliver(folder, "first", *(row.replace(EMAIL, "") for row in rows), LATER[1])
    assert (ingested(folder), spent(folder), traces(folder)) == (["stored"], [1, 300, 4000], [])


def test_names_that_cannot_be(folder):
    started(folder)
    declare(folder, name="other", more="renamed_from = false").api.ingest()
    with pytest.raises(ProjectError, match="has a history of its own"):
        declare(folder, name="other", more='renamed_from = "people"').api.ingest()
    declare(folder, name="persons", more='renamed_from = "people"').api.ingest()
    table = '[sources.people]\npath = "a.csv"\nkind = "log"\navailable = "receipt"\ncolumns = { a = "text" }'
    for setting, message in ('renamed_from = "people"', "still declared"), ("", "two names of one stored history"):
        with pytest.raises(ProjectError, match=message):
            declare(folder, name="persons", more=f"{setting}\n{table}").api.ingest()


def test_the_erasures_that_a_release_stored_hold_through_renames(folder):
    rows = everything(copy_project("format_2_erased", folder))
    assert_sound(folder)
    declare(folder, name="persons", **RENAMED | {"columns": 'customer = "text", mail = "text"'})
    edit(folder, "replay.toml", "headers =", 'renamed_from = "people"\nheaders =')
    deliver(folder, "later", *LATER, f"003,{DAYS[1]}T11:00,Zq7cy@example.org,3"), folder.api.ingest(reread=True)
    rows = {(asset.replace("people", "persons"), *at): own for (asset, *at), own in rows.items()}
    assert (spent(folder, "persons"), traces(folder), everything(folder)) == ([1, 3, 4000], [], rows)


@pytest.mark.parametrize("reread", [False, True])
def test_her_line_is_deleted_from_a_log_without_a_key(folder, reread):
    erase(started(folder, key=None))
    deliver(folder, "first", *ROWS[::2])
    assert (ingested(folder), spent(folder)) == (["stored"], [1, 300])
    deliver(folder, "first", *ROWS[::2], *LATER)
    assert_accepted(folder, reread=reread)
    assert spent(folder) == [1, 300, 4000]
    deliver(folder, "first", *ROWS[::2], *LATER[::-1], LATER[1])
    folder.api.ingest()
    deliver(folder, "first", ROWS[0], ROWS[2].replace("300", "301"))
    assert "line 3" in folder.api.ingest()[0].error


def test_only_one_of_her_values_is_blanked_in_a_log_without_a_key(folder):
    rows = [row.replace("002", "Zq7ann") for row in ROWS]
    erase(started(folder, TEXT, key=None, rows=rows), columns=["email", "id"])
    deliver(folder, "first", *(row.replace(EMAIL, "") for row in rows), LATER[1])
    assert (ingested(folder), spent(folder), traces(folder)) == (["stored"], [1, 20, 300, 4000], [])
    deliver(folder, "first", *(row.replace(EMAIL, "").replace(",20", ",21") for row in rows))
    assert (ingested(folder), traces(folder)) == (["refused"], [])


@pytest.mark.parametrize("is_split", [False, True])
def test_another_customer_who_has_her_email_for_a_while(folder, is_split):
    erase(started(folder))
    rows = [f"009,{DAYS[1]}T10:00,{EMAIL},8", f"009,{DAYS[1]}T11:00,new@example.com,9"]
    for number, some in enumerate([rows[:1], rows[1:]] if is_split else [rows]):
        deliver(folder, f"later{number}", *some)
    folder.api.ingest()
    assert tuples(folder.api.history("people", {"id": 9}), "spent") == [(9,)]
