"""The alert that docs/dagster.md proposes. The page's other examples run with those of all pages."""

import re

import dagster as dg
import pytest

from replay_pipeline_tests.support import REPOSITORY


@pytest.mark.slow
def test_the_documented_alert_names_each_red_check(red, capsys):
    page = (REPOSITORY / "docs" / "dagster.md").read_text()
    example = {}
    exec(re.search(r'```python title="alerts.py"\n(.*?)```', page, re.DOTALL)[1], example)
    dg.Definitions.validate_loadable(dg.Definitions.merge(red.definitions, dg.Definitions(sensors=example["sensors"])))
    sensor, (run,) = example["sensors"][0], red.instance.get_runs(limit=1)
    (success,) = red.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_SUCCESS)
    sensor(dg.build_run_status_sensor_context(sensor.name, success.dagster_event, red.instance, run))
    alerts = re.findall(r"(shop/\S+) (\S*): (\w+) failed", "".join(capsys.readouterr()))
    assert sorted(alerts) == [
        ("shop/events", "2026-01-04", "reproducible"),
        ("shop/events", "2026-01-05", "reproducible"),
        ("shop/history/events", "", "no_backdating"),
        ("shop/totals", "2026-01-04", "reproducible"),
        ("shop/totals", "2026-01-05", "reproducible"),
    ]
