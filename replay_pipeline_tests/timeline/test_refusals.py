from replay_pipeline_tests.support import statuses

PRICES = """
[sources.prices]
path = "*.csv"
kind = "dump"
key = ["id"]
available = { filename = "%Y%m%dT%H" }
columns = { id = "text", price = "integer" }
"""


def test_a_refused_dump_needs_attention_only_while_it_holds_up_a_partition(folder):
    folder.configure(PRICES)
    for time, price in (("01T09", 1), ("02T09", "x"), ("02T10", 2), ("03T09", "x"), ("04T09", 3), ("05T09", "x")):
        folder.write(f"202601{time}.csv", f"id,price\na,{price}")
    assert statuses(folder.backfill()) == ["published", "published", "skipped", "published", "skipped"]
    assert [refusal.path for refusal in folder.api.refusals()] == ["20260103T09.csv", "20260105T09.csv"]
    folder.backfill(allow_gaps=True)
    assert [refusal.path for refusal in folder.api.refusals()] == ["20260105T09.csv"]
