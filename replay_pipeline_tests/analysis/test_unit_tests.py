import pytest

from replay_pipeline import Project
from replay_pipeline.errors import ProjectError
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, edit, with_balance

VERSIONS = "id,revision,available_at,amount\\nA,1,2026-01-01 10:00,100\\nA,2,2026-01-03 10:00,70"
PYTHON = """
    import replay_pipeline

    @replay_pipeline.model
    def halved(totals, run):
        return totals.assign(half=totals["total"] / 2, seen=len(run.past("totals")))
"""


def write(folder, model="totals", day=DAYS[1], **texts):
    lines = [f'{"given." * (name != "expect")}{name.replace("__", ".")} = "{text}"' for name, text in texts.items()]
    folder.write(
        "tests/a.toml", "\n".join(["[[test]]", 'name = "one"', f'model = "{model}"', f"partition = {day}", *lines])
    )
    return folder


def result(folder, *arguments, **texts):
    (found,) = write(folder, *arguments, **texts).api.test()
    return found.problem or found.status


@pytest.mark.parametrize(
    ("day", "events", "expect"),
    [
        (DAYS[1], VERSIONS, "total\\n100"),
        (DAYS[2], VERSIONS, "TOTAL, n\\n70, 1"),
        (DAYS[1], "id,available_at,amount\\nA,2026-01-02,5\\nA,2026-01-01,4\\nB,2026-01-03,1", "total\\n5"),
        (DAYS[1], "available_at,amount\\n2026-01-02,5\\n2026-01-02,5\\n2026-01-03,1", "total\\n10"),
        (DAYS[0], "\\n  amount\\n  1\\n  2\\n  ", "n,total\\n2,3"),
        (DAYS[0], "id\\nA", "n,total\\n1,"),
        (DAYS[0], "id,available_at", "total\\n\\n"),
        (DAYS[0], "amount\\n1\\n\\n", "n\\n2"),
    ],
)
def test_a_sources_rows_are_versions_or_else_the_snapshot(folder, day, events, expect):
    assert result(folder.with_events(), "totals", day, events=events, expect=expect) == "passed"
    assert not (folder.root / ".replay").exists()


def test_stacked_dumps_pass_through_their_own_rule(folder):
    folder.with_events()
    (
        edit(folder, "replay.toml", 'kind = "log"', 'kind = "dump"'),
        edit(folder, "replay.toml", 'revision = "revision"', ""),
    )
    events = "id,available_at,amount\\nA,2026-01-01,1\\nB,2026-01-01,2\\nC,2026-01-02,4"
    assert result(folder, events=events, expect="total\\n4") == "passed"


def test_a_failure_shows_the_rows(folder):
    write(folder.with_events(), events=VERSIONS, expect="total\\n100.4")
    said = " ".join(folder.replay("test", status=1).stdout.split())
    assert "tests/a.toml: one From the expected rows to the model's: 1 row added, 1 removed" in said
    assert "added 1 100 removed 1 100.4" in said
    assert "so empty: events" in result(folder, expect="n\\n1")
    assert "1 removed" in result(folder, events="amount\\n1", expect="n\\n1\\n1")
    assert Project.load(folder.root).test("totals")["status"].tolist() == ["failed"]
    assert "Did you mean 'one'" in folder.replay("test", "onr", status=2).stderr


def test_python_models_and_earlier_partitions(folder):
    with_balance(folder).write("models/halved.py", PYTHON)
    folder.write("models/tenth.sql", "SELECT sum(half * 0.1::DOUBLE) AS v FROM halved")
    assert result(folder, "balance", previous__balance="balance\\n5", expect="balance\\n5") == "passed"
    past = "_partition,n\\n2026-01-01,1"
    assert result(folder, "halved", totals="total\\n3", past__totals=past, expect="half,seen\\n1.5,1") == "passed"
    assert result(folder, "halved", events=VERSIONS, expect="half,seen\\n50,0") == "passed"
    assert result(folder, "tenth", halved="half\\n1\\n2", expect="v\\n0.3") == "passed"
    folder.write("models/copy.sql", "SELECT amount, id FROM events")
    assert result(folder, "copy", events="id, amount\\nA , 1", expect="amount, id\\n1, A") == "passed"
    assert "Only the given columns of halved" in result(folder, "tenth", halved="n\\n1", expect="v\\n0")
    assert "has no column x" in result(folder, "halved", expect="x\\n1")
    edit(folder, "models/halved.py", '["total"]', '["nothing"]')
    assert "KeyError" in result(folder, "halved", expect="n\\n1")


def test_a_join(folder):
    tables = """
        [sources.asks]
        path = "asks.csv"
        kind = "log"
        available = { column = "at" }
        columns = { id = "text", at = "timestamp" }
        [joins.answered]
        decisions = "asks"
        at = "at"
        with = [{ source = "events", on = "id" }]
    """
    asks = "id,at\\nA,2026-01-03 09:00\\nA,2026-01-03 11:00"
    folder.with_events(tables=tables)
    assert (
        result(folder, "answered", DAYS[2], asks=asks, events=VERSIONS, expect="events_amount\\n70\\n100") == "passed"
    )
    assert (
        result(folder, "answered", DAYS[2], asks=asks, events="id,amount\\nA,3", expect="events_amount\\n3\\n3")
        == "passed"
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "totls"}, "no model 'totls'.\nDid you mean 'totals'"),
        ({"day": "2025-01-01"}, "not a partition"),
        ({"evnts": "id"}, "given.evnts is not read by totals.*\nDid you mean 'events'"),
        ({"events": "amont\\n1"}, "given.events: there is no column 'amont'"),
        ({"events": "id;amount\\nA;1"}, "Separate columns by commas"),
        ({"events": "amount\\n1\\n1.5"}, "given.events: row 2: '1.5' does not fit amount"),
        ({"events": "id,amount\\nA,1,2"}, "given.events: line 2 does not have one value"),
        ({"events": "id,available_at\\nA,soon"}, "given.events: line 2.*'soon'"),
        ({"events": "id,ID"}, "twice"),
        ({"expect": "totl\\n1"}, "expect: there is no column 'totl'"),
        ({"expect": ""}, "expect: it is empty"),
    ],
)
def test_a_malformed_test_names_its_file_and_the_cause(folder, options, cause):
    with pytest.raises(ProjectError, match=f"(?s)tests/a.toml, test 'one': .*{cause}"):
        result(folder.with_events(), **{"expect": "n\\n0"} | options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[tests]]", "tests is not a list of tests"),
        ("[[test", "not valid TOML"),
        ("[[test]]\nmodel = 'totals'\nexpct = ''", "no setting 'expct'"),
    ],
)
def test_a_malformed_file(folder, text, cause):
    folder.with_events().write("tests/a.toml", text)
    assert cause in folder.replay("test", status=2).stderr


def test_a_draft_passes_until_the_model_changes(folder):
    with_balance(folder, *DAILY).write("models/halved.py", PYTHON)
    odd = (
        """unnest([' a,"b" ', '', NULL, 'NA', '\"\"\"\\', chr(10)]) AS text, [1, NULL] AS list, 0.1::DOUBLE / 3 """
        """AS f, $as_of AS t"""
    )
    folder.write("models/odd.sql", f"SELECT {odd}")
    folder.write("models/copy.sql", "SELECT odd.*, half FROM odd, halved")
    folder.write("models/many.sql", "SELECT range AS n FROM range(500)")
    folder.write("models/summed.sql", "SELECT sum(n) AS total FROM many")
    folder.backfill()
    for model in "totals", "balance", "halved", "copy", "summed":
        done = folder.replay("test", "--create", model, "latest")
        assert (done.stdout, done.stderr) == (f"Wrote tests/{model}_{DAYS[4]}.toml.\n", "")
    assert "total\n4950" in (folder.root / f"tests/summed_{DAYS[4]}.toml").read_text()
    assert "exists already" in folder.replay("test", "--create", "totals", DAYS[4], status=2).stderr
    edit(folder, "models/totals.sql", "sum(", "max(")
    assert [each.model for each in folder.api.test() if each.status == "failed"] == ["totals"]
