"""The ONNX standard's own node cases, through the public API, cold and warmed up."""

import collections
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from managed_ort import (
    InferenceSession,
    InvalidModelError,
    OnnxRuntimeError,
    OrtEnv,
    SessionOptions,
)
from tests.metadata.test_model_info import check_against_onnx
from tests.support import WARM, isolated, nothing_left, official

pytestmark = [pytest.mark.conformance, pytest.mark.slow]

# The cases that load and do not give the standard's result with runtime 1.32, and their number.
# For each, `runtime_is_at_fault` shows that the official binding fails or errs in the same way.
RUNTIME_FAULTS = {
    r"attention_4d_with_past_and_present_qk_matmul_bias_[34]d_mask_causal": 2,  # other values
    r"attention_4d_diff_heads_mask4d_padded_kv": 1,  # the kernel refuses the mask
    r"averagepool_1d_dilations_same_(upper|lower)": 2,  # other values
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": 1,  # other values
    r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": 24,  # other values, for inputs out of range
    r"convinteger_with_padding": 1,  # the kernel has no per-channel zero point
    r"training_dropout(_default)?(_mask)?": 4,  # another random generator
    r"maxunpool_export_4d": 1,  # the kernel refuses the pooling size
    r"reduce_max_empty_set_bool": 1,  # the kernel refuses an empty bool tensor
}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def agree(got, wanted, tolerance=1):
    wanted = plain(wanted)
    if wanted is None or got is None:
        return got is wanted
    if isinstance(wanted, list):
        pairs = zip(got, wanted, strict=False)
        return len(got) == len(wanted) and all(agree(*pair, tolerance) for pair in pairs)
    got, wanted = np.asarray(got), np.asarray(wanted)
    if wanted.dtype.kind in "OU":
        return got.tolist() == wanted.tolist()
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    wide = [array.astype(np.float64) for array in (got, wanted)]
    return np.allclose(*wide, rtol=1e-2 * tolerance, atol=1e-3 * tolerance, equal_nan=True)


def official_outputs(model, feed):
    try:
        return official(model.SerializeToString()).run(None, feed)
    except Exception as error:
        return error


def is_extra(array):
    return isinstance(array, np.ndarray) and array.dtype.type.__module__ == "ml_dtypes"


def runtime_is_at_fault(case, feed, ours):
    """The official binding cannot pass ml_dtypes arrays, so those move inside the model."""
    model, feed = onnx.ModelProto.FromString(case.model.SerializeToString()), dict(feed)
    graph = model.graph
    for given in [given for given in graph.input if is_extra(feed[given.name])]:
        graph.initializer.append(numpy_helper.from_array(feed.pop(given.name), given.name))
        graph.input.remove(given)
    if isinstance(ours, Exception):
        theirs = official_outputs(model, feed)
        return isinstance(theirs, Exception) and ours.runtime_message[-30:] in " ".join(
            str(theirs).split()
        )
    for output, array in zip(graph.output, ours, strict=True):
        if is_extra(array):
            graph.node.append(helper.make_node("Cast", [output.name], [f"{output.name}32"], to=1))
            output.name, output.type.tensor_type.elem_type = f"{output.name}32", 1
    theirs = official_outputs(model, feed)
    wide = [array.astype(np.float32) if is_extra(array) else array for array in ours]
    return not isinstance(theirs, Exception) and agree(wide, theirs, tolerance=0)


def run_case(session, feed):
    try:
        return [[output.to_python() for output in session.run(feed)] for _ in range(WARM)]
    except OnnxRuntimeError as error:
        return [error.with_traceback(None)]


@isolated
def test_every_case_is_right_unless_the_runtime_is_wrong():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    right, wrong = 0, []
    for case in cases:
        inputs, wanted = case.data_sets[0]
        names = [given.name for given in case.model.graph.input]
        feed = dict(zip(names, map(plain, inputs), strict=True))
        info = check_against_onnx(case.model)
        with nothing_left():
            try:
                options = SessionOptions(intra_op_threads=1)
                session = InferenceSession(case.model.SerializeToString(), options)
            except InvalidModelError:
                continue
            assert info.input_metadata == session.input_metadata, case.name
            assert info.model_metadata == session.model_metadata, case.name
            with session:
                runs = run_case(session, feed)
            if all(isinstance(run, list) and agree(run, list(wanted)) for run in runs):
                right += 1
            else:
                wrong.append(case.name)
                assert runtime_is_at_fault(case, feed, runs[0]), case.name
                assert isinstance(runs[0], Exception) or not agree(runs[0], list(wanted)), case.name
            del runs
    assert right > 1000  # an older runtime loads fewer
    if OrtEnv.instance().version.startswith("1.32."):
        assert right >= 1790  # a few expected values depend on the release of numpy
        listed = collections.Counter(
            next((kind for kind in RUNTIME_FAULTS if re.fullmatch(f"test_{kind}", name)), name)
            for name in wrong
        )
        assert listed <= collections.Counter(RUNTIME_FAULTS)
