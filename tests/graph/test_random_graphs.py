"""Whenever the analysis accepts a random graph, each merged row equals its single run."""

import importlib
import itertools
import zlib

import onnxruntime
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from managed_ort.graph import operators
from managed_ort.graph.operators import OPERATORS
from tests.graph.cases import CASES
from tests.graph.random_graphs import MS, Builder, DoesNotRunError, check

MOST_TRIALS = 100
ENOUGH_PROVED = 8  # for each case; only a graph that is proved costs any runs
FAMILIES = """attention axiswise classical control elementwise generators indexing layout products
spatial"""
NEVER_INDEPENDENT = {
    *("Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("DynamicQuantizeLinear", f"{MS}.DynamicQuantizeLSTM", f"{MS}.DynamicQuantizeMatMul"),
}
# Their cases set the model's opset, which the other operators of a chain may not have.
OF_ANOTHER_OPSET = {"CumProd", "Upsample"}
IN_THIS_RUNTIME = {f"{each.domain}.{each.name}".lstrip(".") for each in get_all_operator_schema()}
if onnxruntime.__version__.startswith("1.24."):
    IN_THIS_RUNTIME.remove("TensorScatter")  # which has no kernel for the CPU there


def trial(chain, number):
    """Checks one graph of these operators. Returns whether it was proved, and could be run."""
    builder = Builder([zlib.crc32(" ".join(chain).encode()), number])
    outputs = []
    try:
        for operator in chain:
            if outputs:
                builder.build_on(outputs[-1])
            made = builder.pick(*CASES[operator])(builder, operator)
            outputs = made if isinstance(made, list) else [made]
        return check(builder, outputs) > 0
    except DoesNotRunError:
        return False


def proved_among_trials(operator):
    proved = (number for number in range(MOST_TRIALS) if trial([operator], number))
    return list(itertools.islice(proved, ENOUGH_PROVED * len(CASES[operator])))


def family_of(name):
    return importlib.import_module(f"{operators.__name__}.{name}").FAMILY


def test_every_rule_has_a_case_and_a_family():
    assert CASES.keys() == {name for name, operator in OPERATORS.items() if operator.rule}
    assert sum(len(family_of(name)) for name in FAMILIES.split()) == len(OPERATORS)


@pytest.mark.parametrize("family", FAMILIES.split())
def test_each_operator_alone(family):
    names = sorted(family_of(family).keys() & CASES.keys() & IN_THIS_RUNTIME)
    never_proved = {name for name in names if not proved_among_trials(name)}
    assert never_proved == NEVER_INDEPENDENT.intersection(names)


def test_chains_of_operators():
    chooser = Builder(0)
    pools = [
        sorted(family_of(name).keys() & CASES.keys() - OF_ANOTHER_OPSET)
        for name in FAMILIES.split()
    ]
    chains = [[chooser.pick(*chooser.pick(*pools)) for _ in range(3)] for _ in range(300)]
    assert sum(trial(chain, 0) for chain in chains) > len(chains) / 10


@pytest.mark.parametrize("family", FAMILIES.split())
def test_the_trials_catch_a_family_whose_rules_never_object(family, monkeypatch):
    def weakened(rule):
        def never_objects(call):
            outputs = rule(call)
            call.problem = None
            return outputs

        return never_objects

    names = sorted(family_of(family).keys() & CASES.keys() - NEVER_INDEPENDENT)
    for name in names:
        operator = OPERATORS[name]
        monkeypatch.setitem(OPERATORS, name, operator._replace(rule=weakened(operator.rule)))
    with pytest.raises(AssertionError):
        list(map(proved_among_trials, names))
