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
def test_the_demo_tells_the_same_story_twice(folder, tmp_path):
    told = folder.replay("demo", ".").stdout
    first = digests(folder)
    assert told.count("XX") == 9
    assert "lost_order.csv" in told
    assert told.split()[-4:] == ["replay", "-C", ".", "ui"]
    folder.write("stray.txt", "left by a visitor")
    folder.replay("demo", ".", env={"DAGSTER_HOME": str(tmp_path / "elsewhere")})
    assert digests(folder) == first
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
