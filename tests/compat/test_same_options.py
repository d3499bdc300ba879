"""Options, on both modules."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests import models
from tests.compat.differential import CPU, X, agree, cases, made, session

pytestmark = pytest.mark.newest_runtime


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults_and_keep_what_is_set(name):
    fresh = getattr(onnxruntime, name)()
    fields = [
        field for field in dir(fresh) if field[0] != "_" and not callable(getattr(fresh, field))
    ]

    def program(ort):
        options, seen = getattr(ort, name)(), []
        for field in fields:
            kind = type(default := getattr(options, field))
            setattr(
                options, field, {str: "é", bool: not default, int: np.int64(3)}.get(kind, kind(1))
            )
            seen += [default, getattr(options, field)]
        return seen

    agree(program)


@cases(
    misspelled=(lambda ort: made(ort.SessionOptions, num_threads=1), "AttributeError"),
    text_count=(lambda ort: made(ort.SessionOptions, intra_op_num_threads="2"), "TypeError"),
    float_count=(lambda ort: made(ort.SessionOptions, intra_op_num_threads=2.0), "TypeError"),
    text_flag=(lambda ort: made(ort.SessionOptions, enable_profiling="False"), "TypeError"),
    text_level=(lambda ort: made(ort.SessionOptions, graph_optimization_level="all"), "TypeError"),
    number_entry=(lambda ort: ort.SessionOptions().add_session_config_entry("a", 1), "TypeError"),
    no_entry=(lambda ort: ort.SessionOptions().get_session_config_entry("a"), "RuntimeError"),
    no_run_entry=(lambda ort: ort.RunOptions().get_run_config_entry("a"), "RuntimeError"),
    bad_severity=(lambda ort: session(ort, log_severity_level=9), "RuntimeError"),
    providers_second=(lambda ort: ort.InferenceSession(models.neg(), [CPU]), "TypeError"),
)
def test_mistaken_options(case):
    agree(*case)


@pytest.mark.parametrize("threads", [0, -1, 2])
def test_options_are_read_when_a_session_opens(threads):
    def program(ort):
        options = made(ort.SessionOptions, intra_op_num_threads=threads, inter_op_num_threads=0)
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        first = ort.InferenceSession(models.neg(), options)
        options.add_free_dimension_override_by_name("n", 2)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads = 1
        return [
            (s.get_inputs()[0].shape, s.get_session_options().intra_op_num_threads)
            for s in (first, ort.InferenceSession(models.neg(), options))
        ], options.get_session_config_entry("session.intra_op.allow_spinning")

    agree(program)


def test_denotations_and_initializers():
    model = models.linear(np.eye(2, dtype=np.float32))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def program(ort):
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.stack([X, X]))
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
        options.add_initializer("w", value)
        opened = ort.InferenceSession(model.SerializeToString(), options)
        return opened.get_inputs()[0].shape, opened.run(None, {"x": X[None]})

    agree(program)


def test_a_folder_for_the_weights_of_a_model_given_as_bytes(tmp_path):
    path = models.save_external(models.linear(np.eye(64, dtype=np.float32)), tmp_path / "m.onnx")

    def program(ort):
        options, key = ort.SessionOptions(), "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
        return ort.InferenceSession(path.read_bytes(), options).run(None, {"x": [[*range(64)]]})

    agree(program)


def without_weights():
    """A model whose initializer names a file that does not exist."""
    model = models.linear(np.zeros((2, 2), np.float32))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def with_external_initializer(ort, model, name, weights):
    options = ort.SessionOptions()
    value = ort.OrtValue.ortvalue_from_numpy(weights)
    options.add_external_initializers([name], [value])
    return ort.InferenceSession(model, options).run(None, {"x": X[None]})


@pytest.mark.parametrize("from_bytes", [False, True])
def test_external_initializers(from_bytes, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(without_weights())
    model = path.read_bytes() if from_bytes else path
    agree(lambda ort: with_external_initializer(ort, model, "w", np.stack([X, X * 3])))


@cases(
    unknown=(without_weights(), "v", np.stack([X, X])),
    other_shape=(without_weights(), "w", np.stack([X, X]).reshape(1, 4)),
    other_type=(without_weights(), "w", np.ones((2, 2), np.int32)),
    not_external=(models.linear(np.stack([X, X])).SerializeToString(), "w", np.stack([X, X])),
)
def test_mistaken_external_initializers(case):
    agree(lambda ort: with_external_initializer(ort, *case), "Fail")


def test_external_files_in_memory():
    weights = np.stack([X, X * 3]).tobytes()

    def program(ort):
        options = ort.SessionOptions()
        options.add_external_initializers_from_files_in_memory(["absent.bin"], [weights], [16])
        return ort.InferenceSession(without_weights(), options).run(None, {"x": X[None]})

    agree(program)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC"])
def test_saving_and_profiling(level, tmp_path):
    model = models.parse("(float[n] x) => (float[n] y) {a = Identity(x) y = Neg(a)}")

    def program(ort):
        stem = str(tmp_path / ort.__name__)
        opened = session(
            ort,
            model,
            graph_optimization_level=getattr(ort.GraphOptimizationLevel, level),
            optimized_model_filepath=f"{stem}.onnx",
            enable_profiling=True,
            profile_file_prefix=stem,
        )
        opened.run(None, {"x": X})
        trace = opened.end_profiling()
        events = [event["name"] for event in json.loads(Path(trace).read_text())]
        saved = [each.op_type for each in onnx.load(f"{stem}.onnx").graph.node]
        return re.sub(r"\d", "0", trace.removeprefix(stem)), events, saved

    agree(program)
