"""The list of rules.

Most models match none, and must open as fast as ever. So the rules' files and the analysis of the
graph are imported only for a model in which a clue is found.
"""

from typing import NamedTuple

from managed_ort.rewrites.clues import (
    Clue,
    Outline,
    arithmetic_beside_a_convolution,
    attention_with_many_positions,
    chain,
    mostly_1d_convolutions,
)


class Rule(NamedTuple):
    name: str
    """That of its file in `rules/`."""
    clue: Clue
    """Without its clue, a rule is tried only on a graph that another rule has changed."""
    revision: int = 1
    """Raise it when the rule changes what it writes, so that caches are built anew."""


# In the order in which they are applied. Activations come first, before a fold takes them apart.
RULES = (
    Rule("hard_swish", chain("Add Clip Mul", "Add Clip Div Mul")),
    Rule("one_hot", chain("Equal Cast MatMul")),
    Rule("gelu", chain("Mul Erf", "Mul Mul Add Mul Tanh")),
    Rule("scale_and_shift", arithmetic_beside_a_convolution),
    Rule("winograd", mostly_1d_convolutions),
    Rule("conv_1d_as_matmul", mostly_1d_convolutions),
    Rule("conv_1d_as_2d", mostly_1d_convolutions, revision=2),
    Rule("long_attention", attention_with_many_positions),
)


class Target(NamedTuple):
    """What the rules must know about where the model will run, in order not to slow it down."""

    threads: int
    is_x86_64: bool
    """Only there does the runtime have convolutions that work on blocks of channels."""
    release: tuple[int, ...]
    """Of the runtime, such as (1, 32)."""


def is_worth_a_try(outline: Outline) -> bool:
    # The runtime quantises the weights of a layer that stands between a dequantisation and a
    # quantisation. A rule could make or break that pattern, and so change more than rounding.
    if outline.may_have("QuantizeLinear"):
        return False
    return any(outline.has(rule.clue) for rule in RULES)
