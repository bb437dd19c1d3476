"""`init --from` drafts a project that runs, with a query where the table's shape needs one."""

import json
from datetime import UTC, date, datetime

import pytest

from replay_pipeline_tests.intake.helpers import Drafted, Repository, stock
from replay_pipeline_tests.support import Folder

pytestmark = pytest.mark.slow


def event(op, day, before=None, after=None):
    stamp = int(datetime(2026, 1, day, tzinfo=UTC).timestamp() * 1000)
    return json.dumps(
        {
            "before": before,
            "after": after,
            "op": op,
            "ts_ms": stamp,
            "source": {"lsn": day * 10 + (before or after)["id"]},
        }
    )


FEED = [
    event("c", 1, after={"id": 1, "n": 5}),
    event("c", 1, after={"id": 2, "n": 6}),
    event("d", 2, {"id": 1}),
    event("u", 2, after={"id": 2, "n": 7}),
]
DBT = (
    "id,n,dbt_scd_id,dbt_updated_at,dbt_valid_from,dbt_valid_to\n1,5,a,2026-01-01,2026-01-01,2026-01-02\n"
    "2,6,b,2026-01-01,2026-01-01,2026-01-02\n2,7,c,2026-01-02,2026-01-02,"
)
BEFORE_AND_AFTER = [[(1, 5), (2, 6)], [(2, 7)]]
# Files, the columns to look at, and their rows on January 1 and 2.
SHAPES = {
    "units": (
        {"t_2026-01-01.csv": "id,n\n,kg\n1,5\n2,6", "t_2026-01-02.csv": "id,n\n,kg\n2,7\n1,5"},
        "id n",
        [[(1, 5), (2, 6)], [(1, 5), (2, 7)]],
    ),
    "no header": ({"t_2026-01-01.csv": "1,5\n2,6"}, "column_1 column_2", [[(1, 5), (2, 6)]] * 2),
    "stacked": ({"t.csv": "id,vintage,n\n1,2026-01-01,5\n2,2026-01-01,6\n2,2026-01-02,7"}, "id n", BEFORE_AND_AFTER),
    "vintages": (
        {"t.csv": "quarter,GDP_20260101,GDP_20260102\n2025Q3,5,6\n2025Q4,.,7"},
        "quarter value",
        [[("2025Q3", 5)], [("2025Q3", 6), ("2025Q4", 7)]],
    ),
    "quarterly vintages": (
        {"t.csv": "DATE,RGDP65Q4,RGDP25Q4,RGDP26Q1\n1965:Q3,5,6,7\n2025:Q3,#N/A,8,9"},
        "date value",
        [[("1965:Q3", 6), ("2025:Q3", 8)]] * 2,
    ),
    "dates and empty keys": (
        {
            "01-01-2026.csv": (
                "Province/State,Country,12/30/25,12/31/25,1/1/26\n,Peru,,,1\nYukon,Canada,,,2\n,Canada,,,3"
            ),
            "01-13-2026.csv": (
                "Province/State,Country,1/1/26,1/2/26,1/3/26\n,Peru,1,1,1\nYukon,Canada,2,2,2\n,Canada,3,3,3"
            ),
        },
        "province_state date value",
        [[("(none)", date(2026, 1, 1), 3), ("(none)", date(2026, 1, 1), 1), ("Yukon", date(2026, 1, 1), 2)]] * 2,
    ),
    "parts": (
        {
            "2026-01-01/part-0-ab.csv": "id,n\n1,5",
            "2026-01-01/part-1-cd.csv": "id,n\n2,6",
            "2026-01-02/part-0-ef.csv": "id,n\n2,7",
            "2026-01-02/part-1-ef.csv": "id,n\n1,5",
        },
        "id n",
        [[(1, 5), (2, 6)], [(1, 5), (2, 7)]],
    ),
    "folders": (
        {f"dt=2026-01-0{day}/region={region}/t.csv": f"id,n\n1,{day}" for day in (1, 2) for region in ("eu", "us")},
        "region n",
        [[("eu", 1), ("us", 1)], [("eu", 2), ("us", 2)]],
    ),
    "nested": (
        {
            "t_2026-01-01.json": (
                '{"meta": {}, "data": {"items": [{"id": 1, "price": {"net": 1.234}}, {"id": 2, "price": null}]}}'
            )
        },
        "id price_net",
        [[(1, 1.234), (2, None)]] * 2,
    ),
    "debezium": ({"t.jsonl": "\n".join(FEED)}, "id n", BEFORE_AND_AFTER),
    "op": (
        {"t.csv": "op,id,n,ts_ms\nI,1,5,1767229200000\nI,2,6,1767229200001\nD,1,,1767315600000\nU,2,7,1767315600001"},
        "id n",
        BEFORE_AND_AFTER,
    ),
    "deleted_at": (
        {
            "t.csv": (
                "id,n,updated_at,deleted_at\n1,5,2026-01-01,\n2,6,2026-01-01,\n2,7,2026-01-02,\n1,5,2026-01-01 "
                "12:00,2026-01-02"
            )
        },
        "id n",
        BEFORE_AND_AFTER,
    ),
    "fivetran": (
        {
            "t.csv": (
                "_id,id,n,_fivetran_synced,_fivetran_deleted\na,1,5,2026-01-01,f\nb,2,6,2026-01-01,f\n"
                "b,2,7,2026-01-02,f\na,1,5,2026-01-02,t"
            )
        },
        "id n",
        BEFORE_AND_AFTER,
    ),
    "dbt snapshot": ({"t.csv": DBT}, "id n", BEFORE_AND_AFTER),
    "real-time periods": (
        {
            "t.csv": (
                "realtime_start,realtime_end,id,n\n2026-01-01,2026-01-01,1,5\n2026-01-01,2026-01-01,2,6\n"
                "2026-01-02,9999-12-31,2,7"
            )
        },
        "id n",
        BEFORE_AND_AFTER,
    ),
    "two date spellings": (
        {"t_2026-01-01.csv": "id,due\n1,3/13/20", "t_2026-01-02.csv": "id,due\n1,03/14/2020"},
        "due",
        [[(date(2020, 3, 13),)], [(date(2020, 3, 14),)]],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_draft_gives_the_rows_that_were_known(tmp_path, shape):
    files, columns, expected = SHAPES[shape]
    sample, *_ = [Folder(tmp_path / "exports").write(name, content) for name, content in files.items()]
    drafted = Drafted(Folder(tmp_path / "project"), sample)
    assert drafted.ingested == ["stored"] * len(files), drafted.said
    assert [drafted.rows(*columns.split(), at=f"2026-01-0{day}") for day in (1, 2)] == expected
    assert not any("valid_to" in name or "realtime_end" in name for name in drafted.source.columns)
    if drafted.source.query:
        assert "?" in (tmp_path / "project/replay.toml").read_text().partition("\nquery =")[0].rpartition("\n\n")[2]


def test_a_file_with_a_git_history_is_drafted_from_its_last_readable_stretch(folder, tmp_path):
    repository = Repository(folder)
    for day, row in ((1, "a,1,ragged"), (2, "a,2"), (3, "a,3")):
        repository.commit(day, row)
    drafted = Drafted(Folder(tmp_path / "drafted"), folder.root / "data/stock.csv")
    assert (drafted.source.available.rule, drafted.ingested) == ("git", ["stored"] * 2)
    assert [each.status for each in drafted.api.backfill(select="stock")] == ["published"] * 2


def test_a_dbt_snapshot_without_its_query_is_pointed_out(folder):
    stock(
        folder,
        kind="log",
        available='{ column = "dbt_valid_from" }',
        columns='dbt_valid_from = "date"\ndbt_valid_to = "date"',
    )
    with pytest.warns(UserWarning, match="this is a dbt snapshot"):
        folder.api.check()
