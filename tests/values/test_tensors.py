"""Every element type, in any layout, from anything that is an array."""

import array
import decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    InvalidTypeError,
    OrtEnv,
    OrtValue,
    OrtValueTensor,
    TensorElementType,
)
from tests import models
from tests.models import floats
from tests.support import SEEDED, WARM, address, isolated, same

Type = TensorElementType
NUMERIC = [kind for kind in Type if kind.bits and "COMPLEX" not in kind.name]
LAYOUTS = ["plain", "strided", "reversed", "transposed", "read-only", "unaligned", "big-endian"]


def echo(kind):
    return models.pass_through(models.tensor_type(getattr(TensorProto, kind.name)))


def in_layout(values, layout):
    """The same values, lying differently in memory."""
    match layout:
        case "strided":
            return np.stack([values, values], -1)[..., 0]
        case "reversed":
            return np.asarray(np.flip(np.flip(values).copy()))
        case "transposed":
            return values.T.copy().T
        case "read-only":
            return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)
        case "unaligned":
            return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(
                values.shape
            )
        case "big-endian" if values.dtype.type.__module__ == "numpy":
            return values.astype(values.dtype.newbyteorder(">"))
    return values


@pytest.mark.parametrize("kind", NUMERIC, ids=str)
def test_every_type_round_trips_in_any_shape_and_layout(open_model, kind):
    if kind is Type.FLOAT8E8M0 and int(OrtEnv.instance().version.split(".")[1]) < 27:
        with pytest.raises(InvalidModelError):  # those releases do not have the type
            open_model(echo(kind))
        with pytest.raises(InvalidTypeError, match="no tensors of float8_e8m0fnu"):
            OrtValue.empty(1, kind)
        return
    session = open_model(echo(kind))
    assert session.input_metadata["x"].element_type is kind

    @settings(max_examples=40, **SEEDED)
    @given(st.lists(st.integers(0, 5), max_size=4), st.sampled_from(LAYOUTS), st.integers(0, 99))
    def round_trip(shape, layout, seed):
        ceiling = 2 if kind is Type.BOOL else 2 ** min(kind.bits, 8)
        count = np.prod(shape, dtype=int) * kind.dtype.itemsize
        noise = np.random.default_rng(seed).integers(0, ceiling, count, np.uint8)
        values = noise.view(kind.dtype).reshape(shape)
        held = in_layout(values, layout)
        same(OrtValue.from_numpy(held, copy=True).numpy(), values)
        for _ in range(4):
            same(session.run({"x": held})[0].numpy(), values)

    round_trip()


@pytest.mark.parametrize("kind", [Type.INT4, Type.UINT4, Type.INT2, Type.UINT2], ids=str)
def test_packed_types_mean_what_the_runtime_means(open_model, kind):
    ends = [models.tensor("x", getattr(TensorProto, kind.name))], [models.tensor("y")]
    session = open_model(models.build([models.node("Cast", ["x"], ["y"], to=1)], *ends, opset=25))
    limits = ml_dtypes.iinfo(kind.dtype)
    values = [*range(limits.min, limits.max + 1), 1]  # an odd count
    assert session.run({"x": values})[0].numpy().tolist() == values


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("layout", [*LAYOUTS, "broadcast"])
def test_the_runtime_sees_the_same_values_in_any_layout(open_model, layout, size):
    session = open_model(models.neg([2, "n"]))
    values = np.tile(np.arange(size, dtype=np.float32), (2, 1))
    held = (
        np.broadcast_to(values[0], (2, size))
        if layout == "broadcast"
        else in_layout(values, layout)
    )
    for _ in range(WARM):
        same(session.run({"x": held})[0].numpy(), -values)


@pytest.mark.parametrize("layout", ["strided", "transposed", "unaligned", "big-endian"])
def test_from_numpy_refuses_what_it_cannot_share(layout):
    with pytest.raises(InvalidArgumentError, match=r"cannot be shared.*copy=True"):
        OrtValue.from_numpy(in_layout(np.ones((2, 3), np.float32), layout))


def test_another_element_type_is_refused_even_when_warm(open_model):
    session = open_model(models.neg())
    for _ in range(WARM):
        session.run({"x": floats(1)})
    for wrong in np.ones(1), np.ones(1, np.int32), OrtValue.empty(1, np.float64), np.float64(1):
        with pytest.raises(InvalidTypeError, match=r"'x'.*float32.*(float64|int32).*astype"):
            session.run({"x": wrong})


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (Type.FLOAT, 2),
        (Type.FLOAT, [[0.1, 2**70], (float("inf"), float("nan"))]),
        (Type.FLOAT, [floats(1, 2), floats(3, 4)]),
        (Type.FLOAT, [np.float64(0.5), decimal.Decimal("0.25")]),
        (Type.FLOAT, []),
        (Type.INT64, [2.0, 2**62 + 1]),
        (Type.INT64, range(3)),
        (Type.UINT64, [0, 2**64 - 1]),
        (Type.BOOL, [True, 0, 1]),
        (Type.BFLOAT16, [0.1, 1e38]),
        (Type.INT4, [-8, 7, 0]),
    ],
)
def test_python_numbers_take_the_declared_type(open_model, kind, data):
    same(open_model(echo(kind)).run({"x": data})[0].numpy(), np.array(data, kind.dtype))


@pytest.mark.parametrize(
    ("kind", "data", "cause"),
    [
        (Type.INT64, [1, 1.9], r"1.9 at index \[1\]"),
        (Type.INT64, [float("nan")], "nan"),
        (Type.INT64, 2**63, "does not fit int64"),
        (Type.INT64, [-(2**80)], "does not fit"),
        (Type.INT64, [np.float32(2**63)], "does not fit int64"),
        (Type.UINT8, [[300]], r"300 at index \[0, 0\]"),
        (Type.UINT64, [-1], "-1"),
        (Type.BOOL, [2], "does not fit bool"),
        (Type.INT4, [8], "does not fit int4"),
        (Type.FLOAT, 1e300, "1e.300 does not fit float32"),
        (Type.FLOAT, [10**400], "too large"),
        (Type.FLOAT8E4M3FN, [1000], "does not fit"),
        (Type.FLOAT4E2M1, [100], "does not fit"),
        (Type.FLOAT, ["1.5"], "real numbers, got '1.5'"),
        (Type.FLOAT, [1, None], r"None at index \[1\]"),
        (Type.FLOAT, [1j], "real numbers"),
        (Type.FLOAT, {"a": 1}, "real numbers"),
        (Type.FLOAT, None, "got None"),
        (Type.FLOAT, [[1], [2, 3]], "do not form a tensor"),
        (Type.FLOAT, [np.ones(2), np.ones(2)], "float64"),
        (Type.FLOAT, np.ma.array(floats(1, 2), mask=[0, 1]), "masked"),
        (Type.FLOAT, list(np.ma.array(floats(1, 2), mask=[0, 1])), "masked"),
        (Type.FLOAT, [decimal.Decimal("1e400")], "does not fit float32"),
        (Type.DOUBLE, [decimal.Decimal("1e400")], "does not fit float64"),
    ],
)
def test_data_that_would_change_is_refused(open_model, kind, data, cause):
    with pytest.raises(InvalidArgumentError, match=f"input 'x': .*{cause}"):
        open_model(echo(kind)).run({"x": data})


@pytest.mark.filterwarnings("ignore:Warning. converting a masked element")
@pytest.mark.parametrize("kind", [Type.FLOAT, Type.DOUBLE, Type.INT64], ids=str)
def test_a_masked_element_in_a_list_never_becomes_nan(open_model, kind):
    row = list(np.ma.array(np.ones(2, kind.dtype), mask=[0, 1]))
    for data in row, [row], [(1, np.ma.masked)]:
        with pytest.raises(InvalidArgumentError, match="masked"):
            open_model(echo(kind)).run({"x": data})


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


@pytest.mark.parametrize(
    "holder",
    [pd.Series, memoryview, OnlyDLPack, np.ma.array, lambda values: array.array("f", values)],
)
def test_anything_with_an_array_protocol_is_an_array(open_model, holder):
    same(open_model(models.neg()).run({"x": holder(floats(1, 2))})[0].numpy(), floats(-1, -2))


def test_frames_and_bytes_are_arrays(open_model):
    frame = pd.DataFrame({"a": floats(1, 2), "b": floats(3, 4)})
    assert open_model(echo(Type.FLOAT)).run({"x": frame})[0].numpy().tolist() == [[1, 3], [2, 4]]
    assert open_model(echo(Type.UINT8)).run({"x": b"\1\2"})[0].numpy().tolist() == [1, 2]


@pytest.mark.parametrize("kind", [Type.FLOAT, Type.BOOL, Type.BFLOAT16, Type.FLOAT8E5M2], ids=str)
def test_views_and_dlpack_share_memory(kind):
    values = np.ones(4, kind.dtype)
    shared = OrtValue.from_dlpack(OnlyDLPack(OrtValue.from_numpy(values)))
    assert (shared.element_type, address(shared.numpy())) == (kind, address(values))
    assert OrtValueTensor(shared, kind.dtype).span().tobytes() == values.tobytes()


def test_read_only_memory_stays_read_only():
    tensor = OrtValueTensor(OrtValue.from_numpy(in_layout(floats(1), "read-only")), np.float32)
    for view in tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor), tensor.value.numpy():
        assert not view.flags.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.numpy().setflags(write=True)
    assert tensor.span().readonly
    with pytest.raises(BufferError):
        tensor.__dlpack__()  # before version 1, DLPack could not say "read-only"


@pytest.mark.extra_packages
def test_the_advice_for_a_wrong_type_fits_what_was_given(open_model):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    session = open_model(models.neg())
    for wrong, advice in (
        (torch.ones(1, dtype=torch.float64), r"with \.to\(torch\.float32\)"),
        ([torch.ones(1, dtype=torch.float64)], r"with \.to\(torch\.float32\)"),
        (memoryview(np.ones(1)), r"with np\.asarray\(\.\.\.\)\.astype\(np\.float32\)"),
    ):
        with pytest.raises(InvalidTypeError, match=advice):
            session.run({"x": wrong})


@pytest.mark.extra_packages
def test_pytorch_tensors_go_in_and_out_without_a_copy(open_model):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    for dtype in torch.float32, torch.bfloat16:
        given = torch.arange(4).to(dtype)
        for shared in OrtValue.from_dlpack(given), OrtValue.from_numpy(given):
            back = torch.from_dlpack(shared)
            assert (back.data_ptr(), back.dtype) == (given.data_ptr(), dtype)
        with pytest.raises(RuntimeError, match="not resizable"):
            given.resize_(10**6)  # which would free the shared memory
    session, out = open_model(models.neg()), torch.zeros(2)
    result = session.run({"x": torch.tensor([1.0, 2.0])})[0]
    assert torch.from_dlpack(result).data_ptr() == address(result.numpy())
    session.run({"x": result}, out={"y": out})
    assert out.tolist() == [1, 2]
    with pytest.raises(InvalidArgumentError, match="detach"):
        session.run({"x": torch.ones(1, requires_grad=True)})


@pytest.mark.parametrize(
    ("shape", "dtype"), [(-1, "f"), ([2**40] * 2, "f"), ([1] * 65, "f"), (1.5, "f"), (1, "M8[s]")]
)
def test_empty_refuses_nonsense(shape, dtype):
    with pytest.raises(InvalidArgumentError, match=r"shape|element type"):
        OrtValue.empty(shape, dtype)


@pytest.mark.slow
@isolated
def test_a_tensor_past_two_billion_elements():
    huge = np.zeros(2**31 + 5, np.uint8)  # untouched pages cost no memory
    huge[-1] = 7
    with InferenceSession(models.unary("Identity", TensorProto.UINT8)) as session:
        output = session.run({"x": OrtValue.from_numpy(huge)})[0].numpy()
    assert (output.shape, output[-2:].tolist()) == (huge.shape, [0, 7])
