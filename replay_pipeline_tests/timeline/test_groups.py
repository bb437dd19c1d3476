import random

import numpy as np
import pyarrow as pa
import pytest

from replay_pipeline.timeline.groups import Groups, RunningMinimum

NOTHING = 99


@pytest.mark.parametrize("seed", range(20))
def test_the_running_minimum_is_the_same_however_the_rows_are_cut_into_batches(seed):
    chance = random.Random(seed)
    keys = [(text, number) for text in ("", "a", None) for number in (0.0, 1.5, float("nan"), None)]
    groups = [[chance.randrange(50) for _ in range(chance.choice([0, 1, 2, 3, 40]))] for _ in keys]
    groups = [sorted(values, reverse=True) if chance.random() < 0.3 else values for values in groups]
    rows = [(*key, value) for key, values in zip(keys, groups, strict=True) for value in values]
    types = pa.schema({"text": pa.string(), "number": pa.float64(), "value": pa.int64()})
    table = pa.Table.from_pylist([dict(zip(types.names, row, strict=True)) for row in rows], types)
    runs, minimum, found = Groups(["text", "number"]), RunningMinimum(NOTHING), []
    for batch in table.to_batches(chance.choice([1, 2, 7, 1000])):
        found += minimum.before(np.array(batch["value"]), runs.following(batch)).tolist()
    assert found == [min(values[:place], default=NOTHING) for values in groups for place in range(len(values))]
