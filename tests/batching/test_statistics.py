import json

import attrs
import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OnnxRuntimeError, RunOptions, RunTimeoutError
from tests.batching.support import TOKENS, batching, text, together
from tests.support import in_a_loop


@in_a_loop
async def test_a_call_with_a_wrong_name_or_type_counts_as_nothing():
    with batching(TOKENS) as (_, batcher):
        batcher.run(text(3))
        before = batcher.statistics
        with pytest.raises(InvalidArgumentError):
            batcher.run(text(3) | {"ids": np.zeros((1, 3))})
        with pytest.raises(InvalidArgumentError):
            batcher.run({"id": [[1]]})
        with pytest.raises(InvalidArgumentError):
            await batcher.run_async({"id": [[1]]})
        with pytest.raises(InvalidArgumentError):
            list(batcher.map([{"id": [[1]]}]))
    assert batcher.statistics == before


@in_a_loop
async def test_a_dashboard_gets_rows_failures_timeouts_and_seconds_as_json():
    bad = text(2) | {"ids": [[99, 99]]}
    with batching(TOKENS) as (_, batcher):
        await together(batcher, [text(5, count=2), text(5, count=3), bad])
        batcher.run(text(5), options=RunOptions(tag="mine"))
        with pytest.raises(OnnxRuntimeError):
            batcher.run(bad)
        with pytest.raises(RunTimeoutError):
            await batcher.run_async(text(5), timeout=0)
    found = json.loads(json.dumps(batcher.statistics.to_dict()))
    assert found.keys() == attrs.fields_dict(type(batcher.statistics)).keys()
    assert found.pop("wait_seconds") >= 0
    assert found.pop("run_seconds") > 0
    assert found == {
        "requests": 5,
        "batches": 4,
        "checks": 0,
        "waiting": 0,
        "refused": 0,
        "ran_alone": {"it has RunOptions of its own": 1},
        "rows": 8,
        "failures": 2,
        "timeouts": 1,
        "padding_share": 0,
    }
