import copy
import pickle
from pathlib import Path

import attrs
import numpy as np
import pytest

import managed_ort as mo
from managed_ort import InvalidArgumentError, RunOptions, SessionOptions
from managed_ort.options.providers import settings_of


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        (SessionOptions, {"intra_op_num_threads": 1}, "did you mean 'intra_op_threads'.*Valid"),
        (SessionOptions, {"intra_op_threads": 0}, "intra_op_threads: expected 1 to"),
        (SessionOptions, {"intra_op_threads": True}, "integer"),
        (SessionOptions, {"graph_optimization": "most"}, "Valid: 'disabled', 'basic'"),
        (SessionOptions, {"cpu_arena": "no"}, "True or False"),
        (SessionOptions, {"log_id": "a\0b"}, "NUL"),
        (SessionOptions, {"cache_dir": ""}, "empty"),
        (SessionOptions, {"free_dimensions": {"n": -1}}, "free_dimensions: 'n'"),
        (SessionOptions, {"config": {"a": None}}, "config: 'a'"),
        (SessionOptions, {"providers": ["cdua", "cpu"]}, "did you mean 'cuda'"),
        (SessionOptions, {"providers": []}, "at least one"),
        (SessionOptions, {"providers": ["trt", "TensorRT"]}, "each once"),
        (SessionOptions, {"device": "tpu"}, "Valid: 'cpu', 'gpu', 'npu', 'default'"),
        (SessionOptions, {"device": "gpu", "providers": "cpu"}, "not both"),
        (SessionOptions, {"shared_initializers": {"w": [1]}}, "expected an array"),
        (RunOptions, {"log_level": "loud"}, "Valid: 'verbose'"),
        (RunOptions, {"cancellation": True}, "CancellationToken"),
        (mo.CudaProvider, {"conv_search": "fast"}, "Valid: 'HEURISTIC'"),
        (mo.TensorRTProvider, {"fp_16": True}, "did you mean 'fp16'"),
        (mo.ThreadPoolOptions, {"spinning": 1}, "True or False"),
    ],
)
def test_a_bad_name_or_value_fails_at_once(kind, given, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        kind(**given)


def test_options_are_frozen_normalised_and_picklable():
    options = SessionOptions(
        providers=["CUDA", mo.TensorRTProvider(fp16=True), ("QNNExecutionProvider", {"a": 1})],
        graph_optimization="Basic",
        spinning=False,
        intra_op_threads=np.int64(2),
        cache_dir="~/cache",
        free_dimensions={"n": 1},
    )
    assert options.graph_optimization is mo.GraphOptimization.BASIC
    assert (options.spinning, options.cache_dir) == (mo.Spinning.NEVER, Path.home() / "cache")
    assert options.providers[::2] == (
        mo.CudaProvider(),
        mo.NamedProvider("QNNExecutionProvider", options={"a": "1"}),
    )
    assert {pickle.loads(pickle.dumps(options)), attrs.evolve(options)} == {options}
    assert repr(SessionOptions(cpu_arena=False)) == "SessionOptions(cpu_arena=False)"
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        options.cpu_arena = False
    with pytest.raises(TypeError):
        SessionOptions("cpu")


def test_a_token_is_copied_with_its_options_but_not_pickled():
    options = RunOptions(tag="t", config={"a": 1}, cancellation=mo.CancellationToken())
    assert pickle.loads(pickle.dumps(options)) == RunOptions(tag="t", config={"a": "1"})
    assert copy.deepcopy(options).cancellation is options.cancellation


def test_provider_records_use_the_runtimes_keys(tmp_path):
    assert settings_of(mo.CudaProvider(memory_limit=5)) == {
        "device_id": "0",
        "gpu_mem_limit": "5",
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    plain = settings_of(mo.TensorRTProvider())
    assert plain["trt_fp16_enable"] == "0"
    assert not [key for key in plain if "cache" in key]
    cached = mo.TensorRTProvider(engine_cache_dir=tmp_path, options={"device_id": 1})
    assert settings_of(cached) == plain | {
        "device_id": "1",
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": str(tmp_path),
    }
    assert settings_of(mo.NnapiProvider(fp16=True, cpu_disabled=True)) == {"flags": "5"}


def test_records_work_with_attrs_and_inspect():
    import inspect

    import attrs

    import managed_ort as mo

    options = attrs.evolve(mo.SessionOptions(intra_op_threads=2), log_level="INFO")
    assert options == mo.SessionOptions(log_level=mo.LogLevel.INFO, intra_op_threads=2)
    assert options != mo.SessionOptions() == mo.SessionOptions()
    assert attrs.asdict(mo.NamedOnnxValue("x", 1)) == {"name": "x", "value": 1}
    assert attrs.evolve(mo.NamedProvider("QNN"), options={"a": 1}).options == {"a": "1"}
    assert inspect.signature(mo.RunOptions).parameters["shrink_arena"].default is False
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        del options.log_level
    for make in lambda: mo.SessionOptions(2), lambda: mo.NamedOnnxValue("x"), mo.NamedProvider:
        with pytest.raises(TypeError, match="positional"):
            make()
