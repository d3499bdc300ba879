"""`OrtValue` and `IOBinding`, on both modules."""

import weakref

import numpy as np
import pytest
from onnx import TensorProto

from managed_ort import compat
from tests import models
from tests.compat.differential import (
    GRID,
    NUMERIC,
    OPTIONAL,
    SEQUENCE,
    X,
    agree,
    cases,
    echo,
    session,
)
from tests.models import FLOAT, floats

pytestmark = pytest.mark.newest_runtime

TOO_SMALL = floats(1)  # the official module does not keep a bound buffer alive


def described(value):
    about = [value.data_type(), value.has_value(), value.is_tensor(), value.is_tensor_sequence()]
    if value.is_tensor():
        about += [value.shape(), value.element_type(), value.device_name(), value.numpy()]
    return [type(value).__name__, value.is_sparse_tensor(), *about]


@pytest.mark.parametrize("dtype", NUMERIC)
def test_ort_values(dtype):
    def program(ort):
        array = GRID.astype(dtype)
        shared, strided = map(ort.OrtValue.ortvalue_from_numpy, (array, array.T))
        shared.update_inplace(array[::-1].copy())
        code = shared.element_type()
        empty = [ort.OrtValue.ortvalue_from_shape_and_type([2, 0], kind) for kind in (code, dtype)]
        outputs = session(ort, echo(code)).run_with_ort_values(None, {"x": shared})
        sharing = shared.data_ptr() == array.ctypes.data, shared.tensor_size_in_bytes()
        return array, sharing, [*map(described, [shared, strided, *empty, *outputs])]

    agree(program)


def test_ort_values_of_other_kinds():
    splitting = models.parse("(float[n] x) => (seq(float[1]) y) {y = SplitToSequence(x)}")

    def program(ort):
        wrap = ort.OrtValue.ortvalue_from_numpy
        (pieces,) = session(ort, splitting).run_with_ort_values(["y"], {"x": wrap(X)})
        rows = {"x": wrap(np.ones((1, 4), np.float32))}
        classified = session(ort, models.classifier(("a", "b"))).run_with_ort_values([], rows)
        (present,) = session(ort, OPTIONAL).run_with_ort_values(None, {"x": wrap(X)})
        bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), 16)
        widening = models.parse("(bfloat16[n] x) => (float[n] y) {y = Cast<to=1>(x)}")
        packed = ort.OrtValue.ortvalue_from_shape_and_type([3], TensorProto.INT4)
        return (
            [*map(described, [pieces, *classified, present])],
            session(ort, SEQUENCE).run(None, {"x": pieces}),
            session(ort, widening).run(None, {"x": bits}),
            (packed.data_type(), packed.element_type(), packed.tensor_size_in_bytes()),
        )

    agree(program)


def test_the_newest_types_have_the_numbers_of_onnx_files():
    for name in "FLOAT8E8M0", "UINT2", "INT2":
        value = compat.OrtValue.ortvalue_from_shape_and_type(
            [4], code := getattr(TensorProto, name)
        )
        assert (value.data_type(), value.element_type()) == (f"tensor({name.lower()})", code)


@pytest.mark.parametrize("request_", [{}, {"max_version": (1, 0)}], ids=["legacy", "versioned"])
def test_a_bare_dlpack_capsule_can_be_an_input_and_a_buffer(request_):
    def program(ort):
        request = request_ if ort is compat else {}  # The official module reads only legacy ones.
        x, y = X + 0, X * 0
        values = [ort.OrtValue.from_dlpack(each.__dlpack__(**request)) for each in (x, y)]
        binding = (negating := session(ort)).io_binding()
        binding.bind_ortvalue_input("x", values[0])
        binding.bind_ortvalue_output("y", values[1])
        negating.run_with_iobinding(binding)
        return y, described(values[0])

    agree(program)


def test_a_value_keeps_the_memory_of_its_capsule_alive():
    array = X + 0
    is_alive = weakref.ref(array)
    value = compat.OrtValue.from_dlpack(array.__dlpack__())
    del array
    assert is_alive() is not None
    del value
    assert is_alive() is None


@pytest.mark.extra_packages
def test_pytorch_reads_a_bfloat16_output_as_its_onnx_program_does():
    torch = pytest.importorskip("torch")
    narrowing = models.parse("(float[n] x) => (bfloat16[n] y) {y = Cast<to=16>(x)}")

    def program(ort):
        feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
        (y,) = session(ort, narrowing).run_with_ort_values(None, feed)
        tensor = torch.from_dlpack(y._get_c_value())
        return tensor.dtype, tensor.tolist()

    agree(program)


def test_dlpack_shares_memory():
    assert np.shares_memory(np.from_dlpack(compat.OrtValue.from_dlpack(X)), X)


@cases(
    list=lambda ort: ort.OrtValue.ortvalue_from_numpy([1.0]),
    no_device=lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0),
    negative=lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([-2], np.float32),
    other_size=lambda ort: ort.OrtValue.ortvalue_from_numpy(X + 0).update_inplace(floats(1)),
    unknown_input=lambda ort: bound(ort, X, lambda binding: binding.bind_cpu_input("z", X)),
    no_output=lambda ort: bound(ort, X, lambda _: None),
    wrong_type=lambda ort: bound(ort, np.ones(2), lambda binding: binding.bind_output("y")),
    unknown_output=lambda ort: bound(ort, X, lambda binding: binding.bind_output("z")),
    small_buffer=lambda ort: bound(
        ort, X, lambda b: b.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(TOO_SMALL))
    ),
)
def test_mistakes_with_values_and_bindings(case):
    agree(case, "RuntimeError")


def bound(ort, x, bind_more):
    binding = (negating := session(ort)).io_binding()
    binding.bind_cpu_input("x", x)
    bind_more(binding)
    negating.run_with_iobinding(binding)


def test_a_binding_in_every_form():
    def program(ort):
        adding, seen = session(ort, models.sum_and_difference()), []
        binding, a, b, total = ort.IOBinding(adding), X + 0, X * 5, X * 0

        def run():
            binding.synchronize_inputs()
            seen.append(adding.run_with_iobinding(binding, ort.RunOptions()))
            binding.synchronize_outputs()
            seen.extend([binding.copy_outputs_to_cpu(), total.copy()])
            a[0] += 1

        binding.bind_cpu_input("a", a)
        binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
        binding.bind_output("difference")
        run()
        run()
        binding.bind_output("sum", "cpu", 0, FLOAT, [2], total.ctypes.data)
        run()
        run()
        seen.append([value.numpy().copy() for value in binding.get_outputs()])
        binding.clear_binding_outputs()
        binding.clear_binding_inputs()
        for name in "ab":
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(a))
        target = ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32)
        binding.bind_ortvalue_output("sum", target)
        run()
        return seen, target.numpy(), binding.get_outputs()[0].data_ptr() == target.data_ptr()

    agree(program)
    agree(lambda ort: bound(ort, X, lambda b: b.bind_output("y", buffer_ptr=8)), "ValueError")


@pytest.mark.parametrize("rebinds", [False, True])
def test_later_runs_fill_the_outputs_that_were_handed_out_unless_they_are_bound_anew(rebinds):
    def program(ort):
        binding, kept = (negating := session(ort)).io_binding(), []
        for turn in range(4):
            binding.bind_cpu_input("x", X * turn)
            if rebinds or not turn:
                binding.bind_output("y")
            negating.run_with_iobinding(binding)
            kept += [] if turn % 2 else binding.get_outputs()
        return [value.numpy() for value in kept]

    agree(program)


def test_a_binding_gives_sequences_and_strings():
    def program(ort):
        binding = (classifying := session(ort, models.classifier(("a", "b")))).io_binding()
        binding.bind_cpu_input("x", np.ones((2, 4), np.float32))
        binding.bind_output("probabilities")
        classifying.run_with_iobinding(binding)
        maps = binding.copy_outputs_to_cpu(), [*map(described, binding.get_outputs())]
        binding.clear_binding_outputs()
        binding.bind_output("label")
        classifying.run_with_iobinding(binding)
        return maps, [*map(described, binding.get_outputs())]  # the official copy would crash

    agree(program)
