"""Runs of a project whose files changed after Dagster loaded it."""

import pytest
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from replay_pipeline_tests.orchestration.helpers import DAYS, failure_of, key

pytestmark = pytest.mark.slow
TABLES = """
[models.totals]
key = ["n"]

[sources.rates]
path = "rates/*.csv"
kind = "log"
key = ["id"]
available = { column = "at" }
columns = { id = "text", at = "timestamp" }

[exports.copy]
to = "out"
select = ["totals"]
"""
DAY = {"partition_key": DAYS[0]}


def steps(definitions):
    return {node.name for node in definitions.resolve_job_def("shop_publish").nodes}


@pytest.fixture
def stripped(site):
    """The definitions of the code server, and those of a run's process after a check, a model, a source and an export
    were removed and a model was added."""
    site.folder.with_events(tables=TABLES)
    model = site.folder.write("models/gone.sql", "FROM totals")
    with DefinitionsLoadContext.scoped(DefinitionsLoadContext(DefinitionsLoadType.INITIALIZATION)):
        loaded = site.definitions
        handed = loaded.get_repository_def().repository_load_data
    site.folder.with_events()
    model.rename(model.with_name("added.sql"))
    with DefinitionsLoadContext.scoped(DefinitionsLoadContext(DefinitionsLoadType.RECONSTRUCTION, handed)):
        return loaded, site.definitions


def test_a_run_of_the_whole_job_publishes_what_the_project_has_now(site, stripped):
    loaded, rebuilt = stripped
    assert steps(rebuilt) == steps(loaded)
    result = site.run("publish", definitions=rebuilt, **DAY)
    assert result.success
    assert [site.materialized(name) for name in ("totals", "added", "gone")] == [DAYS[:1], DAYS[:1], []]
    assert "added shop/added; removed shop/export/copy" in site.logs(result.run_id)


def test_a_run_that_names_what_is_gone_asks_for_a_reload(site, stripped):
    gone = [key(name) for name in ("gone", "history/rates", "export/copy")]
    for asset in gone:
        result = site.run("publish", definitions=stripped[1], asset_selection=[asset], **DAY)
        assert f"asks for {asset.to_user_string()}" in failure_of(result)
        assert "reload the definitions" in failure_of(result)
    assert site.totals() == {}


def test_a_process_whose_definitions_are_older_than_the_files(site):
    old = site.definitions
    site.folder.with_events(tables='[models.totals]\nkey = ["n"]')
    model = site.folder.write("models/added.sql", "FROM totals")
    result = site.run("publish", definitions=old, **DAY)
    assert (result.success, site.totals()) == (True, {DAYS[0]: 10})
    assert "added shop/added, shop/totals:key. To see that, reload the definitions" in site.logs(result.run_id)
    old = site.definitions
    model.unlink()
    assert "reload the definitions" in failure_of(site.run("publish", definitions=old, **DAY))
    assert site.run("publish", **DAY).success
