"""Output for a person: it fits, it is short when all is well, and it says each error once."""

import re

import pytest
from typer.main import get_command

from replay_pipeline.cli import app
from replay_pipeline_tests import fork_server
from replay_pipeline_tests.dbt.helpers import needs_dbt

ROW = "a,1,2026-01-01T10:00,5"


def lines(done):
    return [" ".join(line.split()) for line in (done.stdout + done.stderr).splitlines()]


def test_check_fits_without_a_terminal_and_tells_what_only_checks_read(folder):
    folder.with_events(tables='[models.wide]\nchecks = { same = "FROM totals WHERE n < 0" }')
    names = [f"a_long_column_{number}" for number in range(20)]
    folder.write("models/wide.sql", f"SELECT {', '.join(f'amount AS {each}' for each in names)} FROM events")
    printed = folder.replay("check")
    assert max(map(len, printed.stdout.splitlines())) <= 80
    assert re.findall(r"a_long\w+", printed.stdout) == names
    assert lines(printed)[0] == "asset kind files reads columns computed checks_read"
    assert re.search(r"\nwide +sql +events +a_long_column_0,.* once +totals\n", printed.stdout)
    *_, wide = folder.json("check")
    assert [*wide] == ["asset", "kind", "files", "reads", "columns", "computed", "because"]
    assert wide["reads"] == ["events", "totals"]


@pytest.mark.slow
def test_many_assets_that_are_well_are_one_line_and_hide_none_that_is_not(folder):
    folder.with_events(ROW, end="2026-01-02")
    for number in range(10):
        folder.write(f"models/m{number}.sql", "SELECT count(*) AS n FROM events")
    assert lines(folder.replay("backfill", "--direct", "--to", "2026-01-01"))[2:] == [
        "12 assets 2026-01-01 2026-01-01 1 published 1",
        "events: 1 stored; 1 new version.",
        "12 published.",
    ]
    folder.with_events(end="2026-01-02", tables='[exports.files]\nselect = ["m*", "totals"]\nto = "out"')
    assert lines(folder.replay("export")) == ["Export files: 11 partitions written."]
    folder.write("models/m3.sql", "SELECT 2 AS n")
    assert lines(folder.replay("backfill", "--direct", status=1))[2:6] == [
        "11 assets 2026-01-01 2026-01-01 1 match 1",
        "12 assets 2026-01-02 2026-01-02 1 published 1",
        "m3 2026-01-01 2026-01-01 1 mismatch 1 code_changed",
        "events: 1 unchanged; 0 new versions.",
    ]


@pytest.mark.slow
def test_many_files_are_counted_and_a_remedy_is_said_once(folder):
    folder.with_events(ROW, end="2026-01-20").backfill(select="events")
    for number in range(12):
        folder.deliver(f"late{number:02}.csv", f"l{number},1,2026-01-{number + 1:02}T10:00,5")
    warning, _, tally = lines(folder.replay("ingest"))
    assert "data/late11.csv (12 in all) are backdated" in warning
    assert warning.endswith("2026-01-05, ..., 2026-01-20 (20 in all).")
    assert tally == "events: 1 unchanged, 12 stored; 12 new versions."
    for number in range(3):
        folder.deliver(f"bad{number}.csv", "b,1,2026-02-01T10:00,five")
    said = folder.replay("ingest", status=2).stderr
    assert re.findall(r"^data/bad\d|Nothing from", said, re.M) == [
        "data/bad0",
        "data/bad1",
        "data/bad2",
        "Nothing from",
    ]


def test_one_error_names_all_its_places_and_only_its_own_partitions(folder):
    folder.with_events(ROW, end="2026-01-02")
    for name, day in ("a", 1), ("b", 1), ("c", 2):
        folder.write(f"models/{name}.sql", f"SELECT id::INT AS n FROM events WHERE day($partition_date) = {day}")
    said = folder.replay("backfill", "--direct", status=1).stderr
    assert re.findall(r"\n(.*) failed for (.*):", said) == [("a, b", "2026-01-01"), ("c", "2026-01-02")]
    assert "The same holds for models/b.sql." in said


@needs_dbt
@pytest.mark.slow
def test_one_missing_macro_is_said_once(folder):
    folder.configure(f'[dbt]\nproject = "dbt"\nas_duckdb = true\ncommand = "{fork_server.command("dbt")}"')
    folder.write("dbt/dbt_project.yml", "name: shop\nprofile: shop")
    for name, macro in ("a", "cents"), ("b", "cents"), ("c", "other"):
        folder.write(f"dbt/models/{name}.sql", f"SELECT {{{{ {macro}(1) }}}} AS n")
    folder.write("dbt/models/sound.sql", "SELECT 1 AS n, 2 AS m")
    columns = "[{name: n, data_tests: [positive]}, {name: m, data_tests: [positive]}]"
    folder.write("dbt/models/schema.yml", f"models: [{{name: sound, columns: {columns}}}]")
    for command, status in ("check", 2), ("plan", 1):
        said = "\n".join(lines(folder.replay(command, status=status)))
        assert sorted(re.findall(r"'(\w+)' is undefined", said)) == ["cents", "other", "test_positive"]
        assert re.search(r"The same holds for dbt/models/[ab].sql|\n(a, b|b, a):", said)


@pytest.mark.parametrize("group", ["check test verify fsck", "log history deliveries", "diff explain"])
def test_help_names_the_commands_that_are_easily_confused(group):
    for name in group.split():
        assert {name, *re.findall(r"`(\w+)`", get_command(app).commands[name].help)} >= {*group.split()}
