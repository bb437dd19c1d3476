"""What an asset shows of its columns."""

import dagster as dg
import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline.orchestration.specs import column_metadata
from replay_pipeline_tests.orchestration.helpers import DAYS, ROWS, key
from replay_pipeline_tests.support import statuses

DESCRIBED = {
    "source": 'descriptions = { amount = "In <cents>." }',
    "tables": '[models.totals.descriptions]\ntotal = "So far."',
}


def shown(folder, name):
    graph = folder.api.graph()
    metadata = column_metadata(graph, name, graph.columns[name])
    lineage = metadata.get("dagster/column_lineage")
    described = {each.name: each.description for each in metadata["dagster/column_schema"].columns}
    return described, lineage and lineage.deps_by_column


def test_a_column_has_its_description_and_its_origins(folder):
    folder.with_events(**DESCRIBED)
    assert shown(folder, "totals") == (
        {"n": None, "total": "So far.\n\n*From* events.amount"},
        {"total": [dg.TableColumnDep(key("events"), "amount")]},
    )
    described, lineage = shown(folder, "events")
    assert (described["amount"], lineage) == (r"In \<cents\>.", None)


def test_origins_go_through_macros_earlier_partitions_and_declared_columns(folder):
    folder.with_events(tables='[models.trend.columns]\nday = "text"\ngrowth = "integer"')
    folder.write("macros/less.sql", "CREATE MACRO less(a, b) AS a - b;")
    folder.write(
        "models/trend.sql", "SELECT less(t.total, p.total) AS growth, _partition AS day FROM totals t, past.totals p"
    )
    assert shown(folder, "trend") == (
        {"day": None, "growth": "*From* past.totals.total, totals.total"},
        {"growth": [dg.TableColumnDep(key("totals"), "total")]},
    )


@pytest.mark.parametrize(("setting", "column"), [("source", "amount"), ("tables", "total")])
def test_a_description_of_no_column_is_refused_with_its_line(folder, setting, column):
    folder.with_events(**{setting: DESCRIBED[setting].replace(f"{column} =", f"{column}x =")})
    lines = (folder.root / "replay.toml").read_text().splitlines()
    (line,) = [number for number, each in enumerate(lines, 1) if f"{column}x =" in each]
    with pytest.raises(ProjectError, match=rf"(?s)line {line}: .*{column}x.*Did you mean '{column}'"):
        folder.api.graph()


def test_descriptions_change_nothing_that_is_stored(folder):
    def stored():
        return {file for file in (folder.root / ".replay").rglob("*") if "definitions" in file.parts}

    folder.with_events(*ROWS).backfill(DAYS[0], DAYS[0])
    before = stored()
    folder.with_events(*ROWS, **DESCRIBED)
    assert set(statuses(folder.backfill(DAYS[0], DAYS[0]))) == {"match"}
    assert stored() == before != set()
