from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from managed_ort.cli.differences import Tolerance, between
from tests import models
from tests.models import floats

NAN, INF = float("nan"), float("inf")


def save(name, shift=0, x="x", y="y", kind="float"):
    body = f"k = Constant<value = float {{{shift}}}>() c = CastLike(k, {x}) n = Neg({x})"
    body += f" s = Add(n, c) {y} = Abs(s)"
    Path(name).write_bytes(models.parse(f"({kind}[n] {x}) => ({kind}[n] {y}) {{{body}}}"))


def test_the_exit_status_follows_the_tolerance(command):
    save("a.onnx")
    save("b.onnx", shift=0.5)
    line = "compare a.onnx b.onnx --input x=[2,8]"
    assert command(line, code=1).endswith("y: DIFFERS in 2 of 2, absolute 0.5, relative 0.25\n")
    assert "DIFFERS in 1 of 2" in command(f"{line} --rtol 0.1", code=1)
    assert command(f"{line} --atol 0.5").endswith("y: agrees, absolute 0.5, relative 0.25\n")


def test_one_model_under_two_providers(command):
    assert "difference: agrees, absolute 0," in command("compare two.onnx --provider-b cpu")
    assert "no device" in command("compare two.onnx --provider cpu --device-b npu", code=1)


def test_all_tensors_finds_where_they_part(command):
    for name, middle in ("a.onnx", "Exp"), ("b.onnx", "Sin"):
        body = f"n = Neg(x) m = {middle}(n) p = Abs(m) y = Sub(p, p)"
        Path(name).write_bytes(models.parse(f"(float[n] x) => (float[n] y) {{{body}}}"))
    command("compare a.onnx b.onnx --input x=[0]")
    printed = command("compare a.onnx b.onnx --input x=[0] --all-tensors", code=1)
    assert "Tensors: 2 of the 4 that both compute differ\nFirst: m, from Exp: DIFFERS" in printed


def test_other_names_and_another_precision_are_matched(command):
    save("a.onnx")
    save("b.onnx", x="input", y="output", kind="double")
    assert "y and output: agrees" in command("compare a.onnx b.onnx --dim n=50")


def test_an_output_that_only_one_has_is_a_difference(command):
    Path("b.onnx").write_bytes(models.parse("(float[n] a, float[n] b) => (sum) {sum = Add(a, b)}"))
    assert "difference: DIFFERS: only A has it" in command("compare two.onnx b.onnx", code=1)


@pytest.mark.parametrize(
    ("a", "b", "said"),
    [
        (floats(NAN, INF, 0), floats(NAN, INF, -0.0), "agrees, absolute 0, relative 0"),
        (floats(1, INF), floats(NAN, 1), "DIFFERS in 2 of 2, absolute inf, relative inf"),
        (floats(0), floats(1e-5), "agrees, absolute 1e-05, relative inf"),
        (np.array(2**60), np.array(2**60 + 1), "DIFFERS in 1 of 1, absolute 1, relative 8.67e-19"),
        (np.uint8([1]), np.uint8([3]), "DIFFERS in 1 of 1, absolute 2, relative 2"),
        (np.array([True]), np.array([False]), "DIFFERS in 1 of 1, absolute 1, relative 1"),
        (floats(1), np.ones(1, ml_dtypes.bfloat16), "agrees, absolute 0, relative 0"),
        (floats(), floats(), "agrees, absolute 0, relative 0"),
        (floats(1), floats(1, 1), "DIFFERS: numbers [1] against numbers [2]"),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), "DIFFERS in 1 of 2"),
        ([{1: 0.5}, {1: 2.0}], [{1: 0.5}, {1: 3.0}], "DIFFERS in 1 of 2, absolute 1, relative 0.5"),
        ([{1: 0.5}], [{2: 0.5}], "DIFFERS: the maps have other keys"),
        (None, [], "DIFFERS: an empty optional against a sequence of 0"),
        (None, None, "agrees, absolute 0, relative 0"),
    ],
    ids=range(14),
)
def test_every_kind_of_value(a, b, said):
    assert str(between(a, b, Tolerance(1e-4, 1e-3))) == said
