import io

import pytest
from rich.console import Console

from replay_pipeline import demo
from replay_pipeline.demo import story
from replay_pipeline.demo.folder import write_example
from replay_pipeline.errors import BuildError, UsageError


def digests(folder):
    return [(row["asset"], row["partition"], row["digest"]) for row in folder.api.status().to_pylist()]


@pytest.mark.slow
def test_the_demo_replaces_its_own_folder_and_has_the_same_digests_each_time(folder, tmp_path):
    write_example(folder.root)
    first = [(each.asset, each.partition, each.digest) for each in folder.backfill(None, "2025-03-03")]
    folder.write("stray.txt", "left by a visitor")
    printed = folder.replay("demo", ".", env={"DAGSTER_HOME": str(tmp_path / "elsewhere")}, fresh=True).stdout
    assert printed.count("XX") == 9
    assert "lost_order.csv" in printed
    assert printed.split()[-7:] == ["env", "-u", "DAGSTER_HOME", "replay", "-C", ".", "ui"]
    assert len(first) == 9
    assert set(first) < set(digests(folder))
    assert not (folder.root / "stray.txt").exists()
    assert len((folder.root / "revenue_report.csv").read_text().splitlines()) == 15


@pytest.mark.slow
def test_the_demo_fails_where_the_results_are_not_as_told(folder, monkeypatch):
    def with_a_broken_model(root):
        write_example(root)
        folder.write("models/overdue_orders.sql", "SELECT order_id FROM orders WHERE error('broken')")

    monkeypatch.setattr(story, "write_example", with_a_broken_model)
    with pytest.raises(BuildError, match="expected that every partition publishes"):
        demo.run(folder.root, Console(file=io.StringIO()))


def test_a_folder_with_other_files_is_left_alone(folder):
    notes = folder.write("notes.txt", "mine")
    with pytest.raises(UsageError, match="files that the demo did not write"):
        demo.run(folder.root, Console(file=io.StringIO()))
    assert list(folder.root.iterdir()) == [notes]
    with pytest.raises(UsageError, match="cannot be written"):
        write_example(notes)
