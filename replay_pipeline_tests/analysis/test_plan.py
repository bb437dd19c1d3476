import os
import random
import shutil
from collections import Counter
from contextlib import nullcontext

import duckdb
import pytest

from replay_pipeline import Project
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, at_progress, edit, stored, with_balance
from replay_pipeline_tests.support import Folder, storing_changes, tuples

COUNTING = """
    import os
    import replay_pipeline

    @replay_pipeline.model
    def {name}({reads}):
        with open(os.environ["RUNS"] + "/{name}", "a") as file:
            file.write("x")
        return {reads}
"""


def planned(folder, *arguments, **options):
    return {each.asset: each for each in folder.api.plan(*arguments, **options).assets}


def kinds(plan):
    return {name: each.change for name, each in plan.items() if each.change != "unchanged"}


def span(each):
    return each.partitions, each.first, each.last, each.rows_added, each.rows_removed, each.rows_changed


@pytest.fixture
def shop(folder):
    folder.with_events(*DAILY, tables='[models.staged]\nkey = ["id"]')
    folder.write("models/staged.sql", "SELECT id, amount FROM events")
    folder.write("models/totals.sql", "SELECT count(*) AS n, sum(amount) AS total FROM staged")
    folder.backfill()
    return folder


def test_a_plan_as_json(shop):
    assert {row["change"] for row in shop.json("plan")} == {"unchanged"}
    shop.write("models/staged.sql", "SELECT id, least(amount, 5) AS amount FROM events")
    _, staged, totals = shop.json("plan", status=1)
    column = {
        "column": "amount",
        "change": "moved",
        "type_before": "BIGINT",
        "type_after": "BIGINT",
        "before": 31,
        "after": 17,
    }
    assert staged == {
        "asset": "staged",
        "change": "changed",
        "partitions": 2,
        "first": DAYS[3],
        "last": DAYS[4],
        "spans": [{"first": DAYS[3], "last": DAYS[4], "partitions": 2}],
        "rows_added": 0,
        "rows_removed": 0,
        "rows_changed": 3,
        "columns": [column],
        "error": None,
    }
    assert (totals["rows_added"], totals["rows_removed"], [each["column"] for each in totals["columns"]]) == (
        2,
        2,
        ["total"],
    )
    assert Project.load(shop.root).plan(end=DAYS[3]).set_index("asset").loc["staged", "columns"][0]["after"] == 12


def test_the_table_has_columns_and_rows(shop):
    shop.write("models/staged.sql", "SELECT id, amount / 2 AS amount, 1 AS one FROM events")
    said = " ".join(shop.replay("plan", status=1).stdout.split())
    assert "amount goes from BIGINT to DOUBLE: sum 31 -> 15.5 (-50.0%) one is added: sum 5" in said
    assert f"Some rows of {DAYS[4]}" in said
    assert "changed 1 e0 0.5 1" in said


def test_only_what_an_edit_reaches_is_computed(shop, tmp_path, monkeypatch):
    (runs := tmp_path / "runs").mkdir()
    monkeypatch.setenv("RUNS", str(runs))
    shop.write("models/above.py", COUNTING.format(name="above", reads="staged"))
    shop.write("models/below.py", COUNTING.format(name="below", reads="count"))
    shop.write("models/count.sql", "SELECT count(*) AS n FROM above")
    edit(
        shop, "replay.toml", "[sources.events]", "[models]\nabove.probe = false\nbelow.probe = false\n[sources.events]"
    )
    shop.backfill()
    shop.write("models/count.sql", "SELECT count(id) AS n FROM above")
    assert kinds(planned(shop)) == {}
    assert [file.read_text() for file in sorted(runs.iterdir())] == ["x" * 5, "x" * 5]
    shop.write("models/count.sql", "SELECT least(count(*), 3) AS n FROM above")
    assert kinds(planned(shop)) == {"count": "changed", "below": "changed"}
    assert [file.read_text() for file in sorted(runs.iterdir())] == ["x" * 5, "x" * 7]


def test_new_removed_and_failed_models_are_rows(shop):
    shop.write("models/other.sql", "SELECT count(*) AS n FROM events")
    shop.write("models/gone.sql", "FROM events")
    shop.backfill()
    shop.write("models/fresh.sql", "SELECT id FROM staged")
    assert shop.json("plan", "--select", "fresh")[0]["rows_added"] == 15
    (shop.root / "models/gone.sql").unlink()
    shop.write("models/staged.sql", "SELECT id FROM events")
    shop.write("models/other.sql", "SELECT if(count(*) = 4, error('boom'), 0) AS n FROM events")
    shop.write("models/last.sql", "FROM other")
    shop.write("models/typo.sql", "SELEC 1")
    shop.write(
        "models/snake.py",
        "import nothing_like_it\n" + COUNTING.format(name="snake", reads="events").replace("\n    ", "\n"),
    )
    plan = planned(shop)
    failed = dict.fromkeys(("totals", "other", "last", "snake", "typo"), "failed")
    assert kinds(plan) == {"staged": "changed", "fresh": "new", "gone": "removed", **failed}
    assert ("amount" in plan["totals"].error, "boom" in plan["other"].error, "needs other" in plan["last"].error) == (
        True,
    ) * 3
    assert span(plan["gone"]) == (5, DAYS[0], DAYS[4], 0, 15, 0)


def test_a_check_that_the_edit_would_fail_is_a_failure(shop):
    shop.write("models/staged.sql", "SELECT 'same' AS id, amount FROM events")
    assert "the key (id) is not unique" in planned(shop)["staged"].error


def test_a_backdated_delivery_is_no_edit(shop):
    shop.deliver("late.csv", LATE), shop.api.ingest()
    edit(shop, "models/staged.sql", "id,", "id AS id,")
    assert kinds(planned(shop)) == {}


@pytest.mark.parametrize("late", [False, True])
def test_acknowledgements_and_applies_from_are_honoured(shop, late):
    if late:
        shop.deliver("late.csv", LATE), shop.api.ingest()
    edit(shop, "models/staged.sql", "id, amount", "id, -amount AS amount")
    shop.api.acknowledge(end=DAYS[2], reason="closed")
    assert {name: span(each)[:2] for name, each in planned(shop).items()} == {
        "events": (0, None),
        "staged": (2, DAYS[3]),
        "totals": (2, DAYS[3]),
    }
    edit(shop, "models/totals.sql", "count(*)", "0")
    assert [span(each)[0] for each in planned(shop).values()] == [0, 2, 5]
    edit(shop, "replay.toml", "[models.staged]", f'[models.staged]\napplies_from = "{DAYS[4]}"')
    assert span(planned(shop)["staged"])[:2] == (1, DAYS[4])


def test_a_new_model_that_reads_its_past_starts_at_the_beginning(shop):
    with_balance(shop)
    balance = planned(shop, DAYS[3])["balance"]
    assert (balance.change, balance.partitions, balance.columns[0].after) == ("new", 2, 31)


def test_a_new_source_is_read_and_not_stored(shop):
    before = stored(shop)
    rates = '[sources.rates]\npath = "rates.csv"\nkind = "dump"\navailable = "always"\ncolumns = { rate = "integer" }'
    edit(shop, "replay.toml", "[models.staged]", f"{rates}\n[models.staged]")
    shop.write("rates.csv", "rate\n3\n")
    shop.write("models/totals.sql", "SELECT count(*) AS n, sum(amount * rate) AS total FROM staged, rates")
    plan = planned(shop)
    assert (kinds(plan), plan["totals"].columns[0].after) == ({"rates": "new", "totals": "changed"}, 93)
    assert stored(shop) == before


def test_a_data_file_of_a_python_model_counts_as_an_edit(shop):
    body = "return totals * len(list(pathlib.Path(__file__).parent.glob('*.txt')))"
    shop.write("models/gross.py", f"import pathlib, replay_pipeline\n@replay_pipeline.model\ndef gross(totals): {body}")
    shop.backfill()
    assert kinds(planned(shop)) == {}
    shop.write("models/rate.txt", "3")
    assert kinds(planned(shop)) == {"gross": "changed"}


def test_a_month_is_not_thirty_days(shop):
    shop.write("models/span.sql", "SELECT to_days(30) AS i"), shop.backfill()
    shop.write("models/span.sql", "SELECT to_months(1) AS i")
    shop.replay("plan", "-o", "plan.md", status=1)
    assert f"| span | changed | 5 | {DAYS[0]} | {DAYS[4]} | 5 | 5 | 0 |" in (shop.root / "plan.md").read_text()


def test_it_says_what_is_unverified_after_an_upgrade(shop, monkeypatch):
    monkeypatch.setattr("replay_pipeline.runs.libraries.installed", lambda name: "99")
    with pytest.warns(UserWarning, match="duckdb .* -> 99.* unverified"):
        shop.api.plan()


def test_another_store_and_a_preview(shop, tmp_path):
    branch = shop.copy(tmp_path / "branch")
    shutil.rmtree(branch.root / ".replay")
    edit(branch, "models/totals.sql", "sum(amount)", "2 * sum(amount)")
    assert "no store at" in branch.replay("plan", "--store", "nowhere", status=2).stderr
    for _ in range(2):
        branch.replay("plan", "--store", shop.root / ".replay", "--from", DAYS[3], "--preview", "p.duckdb", status=1)
    with duckdb.connect(branch.root / "p.duckdb", read_only=True) as db:
        assert db.sql(
            "SELECT list(total ORDER BY _partition), (SELECT count(*) FROM staged) FROM totals"
        ).fetchall() == [([1, 3, 7, 30, 62], 15)]
    assert not (branch.root / ".replay").exists()
    branch.write("mine.duckdb", "precious")
    assert "no earlier preview" in branch.replay("plan", "--preview", "mine.duckdb", status=2).stderr


def test_on_s3_it_only_reads(folder, s3):
    folder.on(s3).with_events(*DAILY).backfill()
    edit(folder, "models/totals.sql", "sum(", "max(")
    before = stored(folder)
    assert span(planned(folder, store=s3.url)["totals"]) == (4, DAYS[1], DAYS[4], 4, 4, 0)
    assert stored(folder) == before


def test_others_may_publish_while_it_runs(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("replay_pipeline.runs.execution.engine._BATCH", 2)
    edit(shop, "models/totals.sql", "sum(", "max(")
    api = at_progress(shop.api, 3, lambda: [shop.api.verify() for _ in range(2)])
    assert span(api.plan(preview=tmp_path / "p.duckdb").assets[-1])[0] == 4


def test_markdown_is_short_and_escapes_text(shop):
    for number in range(60):
        shop.write(f"models/m_{number}.sql", "SELECT id FROM staged")
    shop.backfill(end=DAYS[0])
    shop.write("models/staged.sql", "SELECT id || '|<img>\n@all [a](b)' AS id, amount, 1 AS \"<b>\" FROM events")
    text = shop.replay("plan", "--to", DAYS[0], "--format", "markdown", status=1).stdout
    assert "| staged | changed | 1 |" in text
    assert "And 36 more" in text
    assert r"e0\|&lt;img&gt; @&#8203;all \[a\](b)" in text
    assert "<" not in text
    assert len(text) < 5000


VARIANTS = {
    "staged": [
        "SELECT id, amount, available_at FROM events",
        "SELECT amount, id, available_at FROM events",
        "SELECT id, amount % 3 AS amount, available_at FROM events",
        "SELECT id, amount, available_at FROM events WHERE amount <> 2",
        "SELECT id, amount::INT AS amount, available_at, revision FROM events",
    ],
    "copies": [
        "SELECT amount % 2 AS odd FROM staged",
        "SELECT amount % 3 AS odd FROM staged",
        "SELECT DISTINCT amount % 2 AS odd FROM staged",
    ],
    "first": ["SELECT min(#1::TEXT) AS v FROM staged", "SELECT min(#1::TEXT) AS v FROM staged WHERE true"],
    "grouped": [
        "SELECT amount AS k, count(*) AS n FROM staged GROUP BY 1",
        "SELECT amount AS k, count(*) AS n FROM staged WHERE available_at > $as_of - INTERVAL 3 DAY GROUP BY 1",
        "SELECT amount + 1 AS k, count(*) AS n FROM staged GROUP BY 1",
    ],
    "totals": ["SELECT count(*) AS n FROM copies", "SELECT count(*) FILTER (odd = 1) AS n FROM copies"],
    "balance": [
        "SELECT n + coalesce((SELECT b FROM previous.balance), 0) AS b FROM totals",
        "SELECT least(n, 3) + (SELECT count(*) FROM past.copies) AS b FROM totals",
    ],
}
KEYS = '[models.staged]\nkey = ["id"]\n[models.grouped]\nkey = ["k"]\n[models.balance.columns]\nb = "integer"'


def published(folder):
    api = folder.api
    versions = {day: api.store().ledger(day).latest() for day in api.store().partitions()}
    return {(name, day): each.version for day, own in versions.items() for name, each in own.items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", 1))))
def test_a_plan_predicts_what_restate_publishes(tmp_path, seed):
    rng, folder = random.Random(seed), Folder(tmp_path)
    rows = [f"e{n},{r},{rng.choice(DAYS)}T10:00,{rng.randrange(6)}" for n in range(9) for r in range(rng.randint(1, 3))]
    folder.with_events(*rows, tables=KEYS)
    for name, variants in VARIANTS.items():
        folder.write(f"models/{name}.sql", rng.choice(variants))
    with storing_changes() if seed % 3 else nullcontext():
        folder.backfill(DAYS[2], select="grouped"), folder.backfill()
        for turn in range(3):
            for name in rng.sample(sorted(VARIANTS), 2):
                folder.write(f"models/{name}.sql", rng.choice(VARIANTS[name]))
            folder.deliver(f"late{turn}.csv", f"late{turn},1,{rng.choice(DAYS)}T09:00,1"), folder.api.ingest()
            selection = (
                (*sorted(rng.choices(DAYS, k=2)), rng.choice([None, None, "staged+", "totals"]))
                if turn % 2
                else DAYS[::4]
            )
            before, old = stored(folder), published(folder)
            plan = planned(folder, *selection)
            assert stored(folder) == before
            assert {each.passed for each in folder.api.restate(*selection, reason="edit", keep_inputs=True)} == {True}
            restated = {}
            for (name, day), number in published(folder).items():
                if number != old[name, day]:
                    restated.setdefault(name, {})[day] = number
            assert kinds(plan) == dict.fromkeys(restated, "changed")
            for name, days in restated.items():
                counts, moved = by_hand(folder, name, days)
                listed = {each.column for each in plan[name].columns}
                retyped = {each.column for each in plan[name].columns if each.change != "moved"}
                assert (span(plan[name]), listed) == (counts, (moved - {"k"}) | retyped or moved)  # k is no figure


def by_hand(folder, name, days):
    api, counts, moved = folder.api, Counter(), set()
    key = api.graph().key(name)
    for day, number in days.items():
        found = api.diff(name, day, versions=(number - 1, number))
        counts.update(added=found.added, removed=found.removed, changed=found.changed)
        old, new = (api.show(name, day, version=each) for each in (number - 1, number))
        for column in {*old.column_names, *new.column_names}:
            kinds = [column in side.column_names and side[column].type for side in (old, new)]
            if kinds[0] != kinds[1] or Counter(tuples(old, *key, column)) != Counter(tuples(new, *key, column)):
                moved.add(column)
    return (len(days), min(days), max(days), counts["added"], counts["removed"], counts["changed"]), moved
