import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue
from tests import models
from tests.models import floats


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
            (lambda: binding.bind_output("z"), "unknown output"),
            (lambda: binding.bind_output("y", np.ones(4, "f")[::2]), "in place"),
            (lambda: binding.bind_output("y", floats(0), device="cpu"), "not both"),
        ):
            with pytest.raises(InvalidArgumentError, match=cause):
                attempt()
