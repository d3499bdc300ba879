import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from managed_ort import InferenceSession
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
    cosine = (2 * 1.5 + 8 * 7.5) / math.hypot(2, 8) / math.hypot(1.5, 7.5)
    figures = f"absolute 0.5, relative 0.25, cosine {cosine:.6f}"
    assert command(line, code=1).endswith(f"y: DIFFERS in 2 of 2, {figures}\n")
    assert "DIFFERS in 1 of 2" in command(f"{line} --rtol 0.1", code=1)
    assert command(f"{line} --atol 0.5").endswith(f"y: agrees, {figures}\n")


def test_one_model_under_two_providers(command):
    assert "difference: agrees, absolute 0," in command("compare two.onnx --provider-b cpu")
    assert "no device" in command("compare two.onnx --provider cpu --device-b npu", code=1)


def test_each_side_has_its_own_level_of_optimisation(command, monkeypatch):
    opened = record_options(monkeypatch)
    command("compare two.onnx --graph-optimization-b disabled")
    command("compare two.onnx --graph-optimization basic --provider-b cpu")
    levels = [options.graph_optimization.name for options in opened]
    assert levels == ["ALL", "DISABLED", "BASIC", "BASIC"]


def test_rewrites_can_be_turned_off_on_either_side(command, monkeypatch):
    opened = record_options(monkeypatch)
    command("compare two.onnx --no-rewrite-b")
    command("compare two.onnx --no-rewrite --rewrite-b")
    command("compare two.onnx two.onnx --no-rewrite")
    assert [options.rewrite for options in opened] == [True, False, False, True, False, False]


def record_options(monkeypatch):
    opened = []

    def open_session(model, options):
        opened.append(options)
        return InferenceSession(model, options)

    monkeypatch.setattr("managed_ort.cli.compare.InferenceSession", open_session)
    return opened


def test_the_cosine_covers_a_tensor_of_several_million_elements():
    a, b = np.random.default_rng(0).random((2, 2_500_000))
    b[2_200_000:] *= -1
    expected = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert between(a, b, Tolerance(0, 0)).cosine == pytest.approx(expected)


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
        (
            floats(1),
            np.ones(1, ml_dtypes.bfloat16),
            "agrees, absolute 0, relative 0, cosine 1.000000",
        ),
        (floats(), floats(), "agrees, absolute 0, relative 0"),
        (floats(1), floats(1, 1), "DIFFERS: numbers [1] against numbers [2]"),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), "DIFFERS in 1 of 2"),
        (
            [{1: 0.5}, {1: 2.0}],
            [{1: 0.5}, {1: 3.0}],
            "DIFFERS in 1 of 2, absolute 1, relative 0.5, cosine 0.996815",
        ),
        (
            floats(-INF, 1, 0),
            floats(-INF, -1, 0),
            "DIFFERS in 1 of 3, absolute 2, relative 2, cosine -1.000000",
        ),
        ([{1: 0.5}], [{2: 0.5}], "DIFFERS: the maps have other keys"),
        (None, [], "DIFFERS: an empty optional against a sequence of 0"),
        (None, None, "agrees, absolute 0, relative 0"),
    ],
    ids=range(15),
)
def test_every_kind_of_value(a, b, said):
    assert str(between(a, b, Tolerance(1e-4, 1e-3))) == said
