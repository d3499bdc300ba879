import inspect
import pickle
import types
import typing
from pathlib import Path

import pytest

import managed_ort
from tests.support import ROOT, python

EXPORTS = """
    Batcher BatcherStatistics QueueFullError Stream LoraAdapter MemoryUsage NodePlacement Placement
    SparseArray MemoryLimitError Suitability check_compiled_model ModelProtoLike
    CancellationToken CoreMLProvider CpuProvider CudaProvider Device DevicePolicy DeviceType
    DirectMLProvider DisposableNamedOnnxValue ExecutionMode ForkError GraphOptimization
    InferenceSession InvalidArgumentError InvalidModelError InvalidTypeError IoBinding LibraryError
    LogLevel ModelInfo ModelMetadata ModelNotFoundError NamedOnnxValue NamedProvider
    NativeOrtValueCollectionOwner NnapiProvider NodeMetadata ObjectDisposedError OnnxRuntimeError
    OnnxValueType OpenVINOProvider OrtEnv OrtValue OrtValueTensor Pin PreparedRun Provider
    ProviderUnavailableError RunCancelledError RunOptions RunResults RunTimeoutError SessionOptions
    Spinning TensorElementType TensorRTProvider ThreadPoolOptions WebGpuProvider XnnpackProvider
    compile_model find_unsupported live_handles select_devices
"""

USER_PROGRAM = """
from typing import assert_type

import attrs
import numpy as np
from numpy.typing import NDArray

import managed_ort as mo

options = mo.SessionOptions(providers=[mo.CudaProvider(device_id=1), "cpu"], log_level="info")
with mo.InferenceSession("model.onnx", options) as session:
    with session.run({"x": np.ones(3)}, options=mo.RunOptions(tag="a")) as results:
        assert_type(results["y"].as_tensor(np.float32).numpy(), NDArray[np.float32])
        assert_type([output.name for output in results], list[str])
        assert_type(mo.OrtValueTensor(results.take("y"), np.int64), mo.OrtValueTensor[np.int64])
    session.prepare([mo.NamedOnnxValue("x", [1])]).inputs["x"] = [2]
mo.SessionOptions(intra_op_threads="2")  # type: ignore[arg-type]
assert_type(attrs.evolve(options, cpu_arena=False), mo.SessionOptions)
attrs.evolve(options, cpu_arena="no")  # type: ignore[arg-type]
mo.SessionOptions(threads=2)  # type: ignore[call-arg]
mo.NamedProvider("QNN", options={"backend_type": "htp"})
"""


def test_the_exported_names():
    assert sorted(managed_ort.__all__) == sorted(EXPORTS.split())


@pytest.mark.parametrize("name", managed_ort.__all__)
def test_each_name_and_its_members_have_docstrings(name):
    assert getattr(managed_ort, name).__doc__
    for member, value in members_of(getattr(managed_ort, name)).items():
        assert value.__doc__, member


@pytest.mark.parametrize("name", managed_ort.__all__)
def test_type_hints_can_be_read_at_run_time(name):
    exported = getattr(managed_ort, name)
    members = members_of(exported).values()
    for value in exported, getattr(exported, "__init__", None), *members:
        function = getattr(value, "fget", value)
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and "managed_ort" in Path(code.co_filename).parts:  # not one that attrs generates
            assert "return" in typing.get_type_hints(function)


def members_of(exported):
    """The public methods and properties that the package defines, inherited ones included."""
    ours = [base for base in getattr(exported, "__mro__", ()) if "managed_ort" in base.__module__]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    members = {name: getattr(exported, name, None) for name in names}
    return {
        name: value
        for name, value in members.items()
        if isinstance(value, property)
        or (inspect.isroutine(value) and not isinstance(value, types.MemberDescriptorType))
    }


@pytest.mark.parametrize("name", [name for name in managed_ort.__all__ if name.endswith("Error")])
def test_errors_share_a_base_and_pickle(name):
    error = getattr(managed_ort, name)("why")
    error.code = 7
    assert type(error).__new__(type(error))  # as tblib rebuilds an error
    twin = pickle.loads(pickle.dumps(error))
    assert isinstance(twin, managed_ort.OnnxRuntimeError)
    assert (type(twin), str(twin), twin.code) == (type(error), "why", 7)


@pytest.mark.isolated
@pytest.mark.slow
def test_a_typed_program_passes_strict_checking(tmp_path):
    (tmp_path / "program.py").write_text(USER_PROGRAM)
    checker = ["-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    assert "Success" in python(*checker, cwd=tmp_path, env={"MYPYPATH": str(ROOT)})


@pytest.mark.parametrize(
    "name",
    [
        "Batcher",
        "DisposableNamedOnnxValue",
        "IoBinding",
        "OrtValue",
        "Pin",
        "PreparedRun",
        "RunResults",
        "Stream",
    ],
)
def test_a_class_with_no_constructor_says_where_its_objects_come_from(name):
    for arguments in (), ([1],):
        with pytest.raises(managed_ort.InvalidTypeError, match=r"et one from \w"):
            getattr(managed_ort, name)(*arguments)
