import json

import numpy as np
import pytest

from managed_ort import InferenceSession, SessionOptions
from tests.rewrites.support import Sketch, needs_x86_64, rewrites_of, seeds

pytestmark = needs_x86_64


@seeds
def test_a_wide_layer_keeps_extreme_elements_to_their_windows(seed):
    sketch = Sketch(seed)
    inputs = sketch.pick(193, 200)
    length = int(sketch.random.integers(200, 210))
    before, after = (sketch.pick(0, 2, 4) for _ in range(2))
    if sketch.pick(True, False):
        shape, kernel, pads = (inputs, length), [5], [before, after]
    else:
        shape, kernel, pads = (inputs, length, 1), [5, 1], [before, 0, after, 0]
    y = sketch.conv(sketch.input(["n", *shape]), inputs, 194, kernel, pads=pads)
    feeds = sketch.feeds(sketch.pick(1, 2), *shape)
    feeds += [{"x": feeds[0]["x"] * np.float32(scale)} for scale in (0, 3e36)]
    assert rewrites_of(sketch.model(y), feeds) == {"winograd": 1}


@pytest.mark.parametrize(("first", "convolves"), [(1, False), (100, False), (np.nan, True)])
def test_only_an_unusual_input_takes_the_direct_way(open_model, tmp_path, first, convolves):
    sketch = Sketch()
    y = sketch.conv(sketch.input(["n", 200, 256]), 200, 200, [5])
    session = open_model(sketch.model(y), profile_prefix=tmp_path / "trace")
    x = sketch.noise(1, 200, 256)
    x[0, 0, 0] = first
    session.run({"x": x})
    events = json.loads(session.end_profiling().read_text())
    assert ("Conv" in {event["args"].get("op_name") for event in events}) == convolves


@pytest.mark.parametrize(
    "change",
    [
        {"strides": [2, 1]},
        {"dilations": [2, 1]},
        {"group": 2},
        {"pads": [0, 1, 0, 0]},
        {"width": 2},
        {"length": "length"},
        {"threads": 4},
    ],
    ids=str,
)
def test_a_near_miss_is_left_alone(change):
    sketch = Sketch()
    attributes = dict(change)
    width = attributes.pop("width", 1)
    threads = attributes.pop("threads", 1)
    x = sketch.input(["n", 200, attributes.pop("length", 256), width])
    y = sketch.conv(x, 200, 200, [5, 1], **attributes)
    assert not rewrites_of(sketch.model(y), [{"x": sketch.noise(1, 200, 256, width)}], threads)


def test_denormal_weights_load_however_numpy_is_set():
    sketch = Sketch()
    y = sketch.Conv(sketch.input(["n", 200, 256]), sketch.noise(200, 200, 5, scale=1e-41))
    with np.errstate(all="raise"):
        options = SessionOptions(intra_op_threads=1)
        with InferenceSession(sketch.model(y), options) as session:
            assert session.rewrites == {"winograd": 1}
