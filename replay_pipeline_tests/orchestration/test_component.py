"""The component, loaded from the defs.yaml that docs/dagster.md shows."""

import re
import sys
import tomllib

import dagster as dg
import pytest

from replay_pipeline_tests.orchestration.helpers import DAYS, key
from replay_pipeline_tests.support import EVENTS, REPOSITORY, Folder

EXPORT = """
    from pathlib import Path

    import dagster as dg

    @dg.asset(key=["raw", "export"])
    def export():
        Path({file!r}).write_text("id,revision,available_at,amount\\na,1,2026-01-01T10:00Z,10\\n")
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a dg project that holds the project `shop`, and loads its defs folder."""
    shop, platform = Folder(tmp_path / "shop"), Folder(tmp_path)
    shop.configure(EVENTS.replace("events", "orders").replace("data/", "") % "")
    shop.write("models/totals.sql", "SELECT sum(amount) AS total FROM orders")
    platform.write("pyproject.toml", '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "plant"')
    platform.write("src/plant/__init__.py", "")
    platform.write("src/plant/defs/__init__.py", "")
    platform.write("src/plant/defs/export.py", EXPORT.format(file=str(shop.root / "orders.csv")))
    monkeypatch.syspath_prepend(tmp_path / "src")
    page = (REPOSITORY / "docs" / "dagster.md").read_text()
    documented = re.search(r'```yaml title="defs.yaml"\n(.*?)```', page, re.DOTALL)[1]

    def loaded(old="", new=""):
        platform.write("src/plant/defs/shop/defs.yaml", documented.replace(old, new))
        return dg.load_from_defs_folder(path_within_project=tmp_path)

    yield loaded
    for name in [name for name in sys.modules if name.partition(".")[0] == "plant"]:
        del sys.modules[name]


@pytest.mark.slow
def test_a_defs_folder_publishes_the_project_after_its_upstream(load, tmp_path):
    definitions = load()
    dg.Definitions.validate_loadable(definitions)
    assert definitions.resolve_asset_graph().get(key("history/orders")).parent_keys == {dg.AssetKey(["raw", "export"])}
    assert definitions.resolve_job_def("shop_publish").execute_in_process(partition_key=DAYS[0]).success
    assert Folder(tmp_path / "shop").api.show("totals", DAYS[0])["total"].to_pylist() == [10]


@pytest.mark.parametrize(
    ("old", "new", "words"), [("../../../../shop", "../shop", "relative to"), ("orders:", "order:", "Did you mean")]
)
def test_a_wrong_attribute_is_explained(load, old, new, words):
    with pytest.raises(Exception) as raised:  # noqa: PT011 (Dagster wraps the error in a private one)
        load(old, new)
    assert words in f"{raised.value} {raised.value.__cause__}"


def test_the_documented_type_is_in_the_module_of_the_entry_point():
    """`dg check defs` knows a type by no other name."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    (module,) = project["entry-points"]["dagster_dg_cli.registry_modules"].values()
    assert f"type: {module}.ReplayProjectComponent" in (REPOSITORY / "docs" / "dagster.md").read_text()
