import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue, live_handles
from tests import models
from tests.models import floats
from tests.support import WARM


def test_bind_rebind_and_clear(open_model):
    with open_model(models.sum_and_difference()).create_io_binding() as binding:
        a, total = floats(5, 0, 7, 0)[::2], floats(0, 0)
        binding.bind_input("a", a)
        with OrtValue.from_numpy(floats(1, 2)) as b:
            binding.bind_input("b", b)  # kept alive by the binding
        first = binding.run()
        binding.bind_output("difference", device="cpu")
        binding.bind_output("sum", total)
        a[0] = 6
        binding.synchronize()
        assert binding.run().names == ("difference", "sum")
        assert (first["sum"].numpy().tolist(), total.tolist()) == ([6, 9], [7, 9])
        binding.bind_input("b", [0, 0])
        binding.clear_outputs()
        assert binding.run()["sum"].numpy().tolist() == [6, 7]
        binding.clear_inputs()
        with pytest.raises(InvalidArgumentError, match="missing inputs"):
            binding.run()


def test_mistakes_are_refused_when_they_are_bound(open_model):
    with open_model(models.neg()).create_io_binding() as binding:
        for attempt, cause in (
            (lambda: binding.bind_input("X", [1]), "did you mean 'x'"),
            (lambda: binding.bind_input("x", np.ones(1)), "float64"),
            (lambda: binding.bind_input(["x"], [1]), "unknown input"),
            (lambda: binding.bind_output(["y"]), "unknown output"),
            (lambda: binding.bind_output("z"), "unknown output"),
            (lambda: binding.bind_output("y", np.ones(4, "f")[::2]), "in place"),
            (lambda: binding.bind_output("y", floats(0), device="cpu"), "not both"),
        ):
            with pytest.raises(InvalidArgumentError, match=cause):
                attempt()


def test_the_native_binding_persists_and_reads_its_inputs_afresh(open_model):
    with open_model(models.sum_and_difference()).create_io_binding() as binding:
        a, b, total = floats(0, 0), [0, 0], floats(0, 0)
        binding.bind_input("a", a)
        binding.bind_input("b", b)
        binding.bind_output("sum", total)
        for turn in range(4 * WARM):
            a[0], b[1] = turn, -turn
            if turn == 2 * WARM:
                binding.bind_input("b", b := floats(0, -turn))
            binding.run()
            assert (total.tolist(), live_handles()["io_binding"]) == ([turn, -turn], 1)


def test_a_buffer_that_is_input_and_output_is_read_before_it_is_written(open_model):
    graph = "(float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"
    with open_model(models.parse(graph)).create_io_binding() as binding:
        x = floats(1, 1, 0, 1).reshape(2, 2)
        binding.bind_input("x", x)
        binding.bind_output("y", x)
        for turn in range(1, WARM):
            assert binding.run()[0].numpy().tolist() == x.tolist() == [[1, 2**turn], [0, 1]]


def test_it_goes_on_after_a_failed_run_and_keeps_earlier_results(open_model):
    with open_model(models.sum_and_difference()).create_io_binding() as binding:
        binding.bind_input("a", floats(1, 2))
        kept = []
        for turn in range(WARM):
            binding.bind_input("b", floats(turn, turn))
            kept.append(binding.run())
            binding.bind_input("b", floats([1], [2]))
            with pytest.raises(InvalidArgumentError, match="input 'b': expected"):
                binding.run()
    assert [results["sum"].numpy()[0] for results in kept] == list(range(1, WARM + 1))


def test_an_input_that_is_reshaped_in_place_is_read_as_it_is_now(open_model):
    with open_model(models.neg(["a", "b"])).create_io_binding() as binding:
        binding.bind_input("x", x := np.ones((2, 3), np.float32))
        for shape in [(2, 3)] * WARM + [(3, 2)]:
            x.resize(shape)
            assert binding.run()[0].shape == shape
