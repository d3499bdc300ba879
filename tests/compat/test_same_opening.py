"""Opening a model, and the names and signatures, on both modules."""

import inspect
from pathlib import Path

import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from managed_ort import compat
from tests import models, real_models
from tests.compat.differential import CPU, CUDA, X, agree, cases, session
from tests.models import FLOAT, INT64, STRING, tensor_type

pytestmark = pytest.mark.newest_runtime


@cases(
    absent=("absent.onnx", "NoSuchFile"),
    damaged=(models.neg()[:-9], "InvalidProtobuf"),
    web_page=(b"<html>Not found</html>", "InvalidProtobuf"),
    unknown_operator=(models.unary("Nonsense"), "InvalidGraph"),
    wrong_type=(models.unary("Sin", INT64), "InvalidGraph"),
    no_kernel=(models.unary("Relu", TensorProto.INT16), "NotImplemented"),
    new_opset=(models.parse("(float[n] x) => (float[n] y) {y = Neg(x)}", 99), "Fail"),
    proto=(onnx.load_from_string(models.neg()), "TypeError"),
)
def test_bad_models(case):
    agree(lambda ort: session(ort, case[0]), case[1])


@pytest.mark.parametrize("spell", [str, Path, Path.read_bytes])
def test_a_session_describes_its_model(spell, tmp_path):
    model = onnx.load(real_models.sample("logreg_iris.onnx"))
    helper.set_model_props(model, {"labels": "ä,b"})
    onnx.save(model, path := tmp_path / "iris.onnx")

    def program(ort):
        opened = ort.InferenceSession(spell(path))
        opened.get_inputs()[0].shape[0] = 99
        (about := opened.get_modelmeta()).custom_metadata_map.clear()
        names = [name for name in dir(onnxruntime.ModelMetadata) if name[0] != "_"]
        nodes = [(n.name, n.type, n.shape) for n in opened.get_inputs() + opened.get_outputs()]
        return nodes, [getattr(about, name) for name in names], opened._model_path

    agree(program)


def test_types_are_spelled_alike():
    kinds = [tensor_type(code, [1, "n", None]) for code in [*range(1, 14), *range(16, 24)]]
    kinds += [tensor_type(), tensor_type(FLOAT, []), models.sequence_type(kinds[0])]
    kinds += [models.map_type(STRING, TensorProto.DOUBLE), models.sequence_type(models.map_type())]
    kinds += [helper.make_optional_type_proto(kind) for kind in (kinds[0], kinds[-3])]
    ends = [helper.make_value_info(f"x{at}", kind) for at, kind in enumerate(kinds)]
    agree(lambda ort: [*map(str, session(ort, models.build([], ends, ends)).get_inputs())])


@cases(
    default=(),
    empty=([],),
    empty_with_options=([], [{}]),
    cpu=([CPU],),
    with_options=([CPU], [{"arena_extend_strategy": "kSameAsRequested"}]),
    pair=([(CPU, {})],),
    all=(onnxruntime.get_available_providers(),),
    all_reversed=(onnxruntime.get_available_providers()[::-1],),
    absent=([CUDA],),
    absent_first=([(CUDA, {"device_id": 0}), CPU],),
    repeated=([CPU, CPU],),
    nonsense=(["Nonsense"],),
)
def test_providers(case):
    def program(ort):
        opened = session(ort, None, *case)
        first = opened.get_providers(), opened.get_provider_options(), opened.run(None, {"x": X})
        opened.set_providers([CPU])
        return first, opened.get_providers(), opened.run(None, {"x": X})

    agree(program)


def test_a_program_can_refuse_to_fall_back():
    def program(ort, **keywords):
        options = ort.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        ort.InferenceSession(models.neg(), options, [CUDA])

    agree(program, "Fail")
    agree(
        lambda ort: ort.InferenceSession(models.neg(), None, [3], enable_fallback=0), "ValueError"
    )


def test_the_module():
    def program(ort):
        ort.disable_telemetry_events()
        enums = ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder
        members = [member for kind in enums for member in kind.__members__.values()]
        return (
            [(str(member), repr(member), int(member), bool(member)) for member in members],
            (ort.__version__, ort.get_version_string(), ort.get_device()),
            ort.get_available_providers(),
            ort.get_all_providers(),
            ort.get_build_info(),
        )

    agree(program)
    agree(lambda ort: ort.set_default_logger_severity(5), "RuntimeError")
    agree(lambda ort: ort.set_default_logger_severity("3"), "TypeError")


CLASSES = (
    "InferenceSession",
    "IOBinding",
    "OrtDevice",
    "OrtEpDevice",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
)


@pytest.mark.parametrize("name", CLASSES)
def test_each_member_has_the_official_signature_or_says_that_it_is_lacking(name):
    theirs, ours = getattr(onnxruntime, name), getattr(compat, name)
    for member in (member for member in dir(theirs) if member[0] != "_"):
        if not hasattr(ours, member):
            with pytest.raises(AttributeError, match=f"compat.* lacks {name}.{member}"):
                getattr(ours, member)
        elif inspect.isfunction(inspect.unwrap(getattr(theirs, member))) or inspect.ismethod(
            getattr(theirs, member)
        ):
            wanted, got = (parameters(getattr(side, member)) for side in (theirs, ours))
            assert got[: len(wanted)] == wanted, member


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_other_signatures_and_the_exception_classes():
    for name in "InferenceSession", "preload_dlls":
        assert parameters(getattr(compat, name)) == parameters(getattr(onnxruntime, name))
    for name, kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert getattr(compat.capi.onnxruntime_pybind11_state, name).__bases__ == kind.__bases__
