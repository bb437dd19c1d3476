"""Which number columns are figures, and which only label rows."""

import pytest

from replay_pipeline.models.measures import measures
from replay_pipeline_tests.support import Folder

SALES = """
[sources.sales]
path = "data/*.csv"
kind = "log"
key = ["id"]
event_time = "t"
available = { column = "at" }
columns = { id = "integer", store = "integer", t = "date", at = "timestamp", amount = "integer" }
"""
SETTINGS = '[models.keyed]\nkey = ["id"]\n[models.carried.columns]\nstore = "integer"\nv = "integer"'
GROUPED = "SELECT store, sum(amount) AS v FROM sales GROUP BY store"
# Each model's SQL, and its figures.
MODELS = {
    "by_all": ("SELECT store, year(t) AS y, sum(amount) AS v FROM sales GROUP BY ALL", "v"),
    "by_name": (GROUPED, "v"),
    "by_alias": ("SELECT store AS s, year(t) AS y, sum(amount) AS v FROM sales GROUP BY s, y", "v"),
    "by_place": ("SELECT count(*) AS n, store, year(t) FROM sales GROUP BY 2, 3", "n"),
    "spelled": ("SELECT s.STORE, YEAR(t) AS y, count(*) AS n FROM sales s GROUP BY store, year(s.t)", "n"),
    "rolled_up": ("SELECT store, year(t) AS y, count(*) AS n FROM sales GROUP BY ROLLUP (store, y)", "n"),
    "newest": ("SELECT DISTINCT ON (store) store, amount FROM sales ORDER BY store, id", "amount"),
    "starred": ("SELECT DISTINCT ON (2) * FROM sales ORDER BY 2, 1", "amount"),
    "pivoted": ("PIVOT sales ON year(t) IN (2026) USING sum(amount) GROUP BY store", "2026"),
    "lateral_alias": ("SELECT store, sum(amount) AS v, v * 2 AS w, 1 AS one FROM sales GROUP BY ALL", "v w one"),
    "same_name": ("SELECT sum(amount) AS amount FROM sales GROUP BY amount", "amount"),
    "windowed": ("SELECT store, sum(count(*)) OVER () AS n FROM sales GROUP BY store", "n"),
    "many": ("SELECT store, sum(COLUMNS('^(amount|id)$')) FROM sales GROUP BY 1", "id amount"),
    "in_cte": (f"WITH g AS ({GROUPED}) SELECT store AS s, v FROM g", "v"),
    "in_subquery": (f"SELECT * FROM ({GROUPED}) WHERE v > 0", "v"),
    "downstream": ("SELECT * FROM by_name", "v"),
    "further": ("SELECT store::DECIMAL(9, 0) AS s, v FROM downstream", "v"),
    "computed": ("SELECT store * v AS product, max(store) OVER () AS top FROM by_name", "product top"),
    "joined": ("SELECT store, a.v, b.v AS w FROM by_name a FULL JOIN downstream b USING (store)", "v w"),
    "with_total": ("FROM by_name UNION ALL SELECT NULL, sum(v) FROM by_name", "v"),
    "mixed": ("SELECT store AS x FROM by_name UNION ALL SELECT v FROM by_name", "x"),
    "regrouped": ("SELECT v, sum(store) AS store FROM by_name GROUP BY v", "v store"),
    "carried_far": ("SELECT store, v, count(*) AS n FROM downstream JOIN sales USING (store) GROUP BY ALL", "v n"),
    "not_understood": ("SELECT e.id, count(*) AS n FROM json_each('[1]') e GROUP BY e.id", "n"),
    "carried": ("FROM previous.by_name UNION ALL FROM downstream", "v"),
    "ungrouped": ("SELECT DISTINCT id, store, amount FROM sales", "store amount"),
    "carried_along": ("SELECT id, amount / 100 AS euros, count(*) AS n FROM sales GROUP BY ALL", "euros n"),
    "keyed": ("SELECT id, amount, count(*) AS n FROM sales GROUP BY ALL", "amount n"),
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("measures")).configure(SALES + SETTINGS)
    for name, (sql, _) in MODELS.items():
        folder.write(f"models/{name}.sql", sql)
    return folder.api.graph()


@pytest.mark.parametrize("name", MODELS)
def test_the_figures_of_a_model(graph, name):
    assert measures(graph, name, graph.columns[name]) == MODELS[name][1].split()


def test_another_versions_columns_are_told_by_name(graph):
    assert measures(graph, "by_all", dict.fromkeys(["v", "old", "store"], "BIGINT")) == ["v", "old"]


def test_a_plan_names_a_label_only_if_nothing_else_moves(folder):
    folder.configure(SALES, end="2026-01-01").write("models/by_store.sql", GROUPED)
    folder.write("data/a.csv", "id,store,t,at,amount\n1,7,2026-01-01,2026-01-01,5\n2,8,2026-01-01,2026-01-01,6")
    folder.backfill()
    for sql, said in (
        (f"{GROUPED} HAVING v > 5", "v moves: sum 11 -> 6 (-45.5%)"),
        ("SELECT store + 1 AS store, sum(amount) AS v FROM sales GROUP BY ALL", "store moves"),
    ):
        folder.write("models/by_store.sql", sql)
        assert [*map(str, folder.api.plan().assets[-1].columns)] == [said]
