import csv
import re
from datetime import date, timedelta
from statistics import mean

import pytest

from replay_pipeline_tests.support import PUBLIC_DATA, REPOSITORY, needs_public_data, statuses, tuples


def values(file):
    with file.open() as lines:
        rows = [row for row in csv.DictReader(lines) if row["value"] != "NA"]
    return {(row["location"], date.fromisoformat(row["date"])): int(row["value"]) for row in rows}


@pytest.mark.slow
@needs_public_data
def test_the_guides_models_give_its_figures_on_the_flusight_releases(folder):
    guide, releases = (REPOSITORY / "docs" / "guide-backtest.md").read_text(), PUBLIC_DATA / "flusight" / "vintages"
    for name, text in re.findall(r'title="((?:models/|replay)[^"]+)"\n(.*?)^```', guide, re.DOTALL | re.MULTILINE):
        text = text.replace("releases/", f"{releases}/").replace("2026-01-01", "2023-09-21")
        folder.write(name, text.replace("2026-01-22", "2025-01-23"))
    assert set(statuses(folder.backfill())) == {"published"}

    files = sorted(releases.glob("*.csv"))
    today, errors = values(files[-1]), []
    for file in files:
        week = date.fromisoformat(file.stem[-10:])
        for (location, day), then in values(file).items():
            truth, revised = today.get((location, week + timedelta(weeks=1))), today.get((location, week))
            if day == week and None not in (truth, revised):
                errors.append((abs(then - truth), abs(revised - truth)))
    expected = (len(errors), *(round(mean(column), 1) for column in zip(*errors, strict=True)))
    assert tuples(folder.api.show("errors", "2025-01-23")) == [expected]
    assert "| {:,} | {} | {} |".format(*expected) in guide
