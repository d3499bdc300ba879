"""Applies rules to a model's main graph and to its subgraphs."""

import collections
import functools
import importlib
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs
import numpy as np

from managed_ort._cached import cached_property
from managed_ort.errors import InvalidModelError
from managed_ort.graph.analysis import Values, infer
from managed_ort.graph.model import Graph, Model
from managed_ort.graph.values import Value
from managed_ort.model_file.declarations import FIRST_IR_WITH_OVERRIDES
from managed_ort.model_file.writer import Pieces
from managed_ort.rewrites.catalog import Rule, Target
from managed_ort.rewrites.declared_shapes import declares_a_wrong_size
from managed_ort.rewrites.editing import PREFIX, Context, Editor
from managed_ort.rewrites.writing import model_with

# The rules are written for the operators of these versions of the standard.
_OPSETS = range(11, 27)

Apply = Callable[[Editor], int]


@attrs.frozen
class Rewritten:
    pieces: Pieces
    """The new model. Those that it shares with the old one are still in the old one's file."""
    counts: Mapping[str, int]
    """How often each rule was applied."""


class Rewriter:
    """Imports the given rules, and applies them.

    `replaceable` names the constants whose elements the session replaces.
    """

    def __init__(self, rules: Sequence[Rule], target: Target, replaceable: Collection[str]) -> None:
        self._rules: dict[Rule, Apply] = {
            rule: importlib.import_module(f"managed_ort.rewrites.rules.{rule.name}").apply
            for rule in rules
        }
        self._target = target
        self._replaceable = replaceable

    def rewrite(self, model: Model) -> Rewritten | None:
        """None if no rule applies."""
        opset = model.opsets.get("", 0)
        if opset not in _OPSETS or model.ir_version < FIRST_IR_WITH_OVERRIDES:
            return None
        one_pass = _Pass(model, self._rules, Context(opset, self._target, self._replaceable))
        try:
            if _was_rewritten(model.graph) or not (graph := one_pass.rewrite(model.graph, None)):
                return None
            if declares_a_wrong_size(model.graph, lambda: one_pass.analysis):
                return None
            return Rewritten(model_with(model, graph), +one_pass.counts)
        except InvalidModelError:
            return None  # A node has an attribute of the wrong type, which the runtime will report.
        except RecursionError:
            return None  # A chain of hundreds of Identity nodes is too long to follow.


@attrs.define(slots=False)
class _Pass:
    """Over all the graphs of one model, from the innermost."""

    model: Model
    rules: Mapping[Rule, Apply]
    context: Context
    counts: collections.Counter[str] = attrs.field(factory=collections.Counter)

    def rewrite(self, graph: Graph, outer: Editor | None) -> Graph | None:
        """The new graph, or None if it stays as it is."""
        editor = Editor(graph, self.context, functools.partial(self._analysed, graph), outer)
        for node in graph.nodes:
            changed = {}
            for name in node.subgraph_names:
                if subgraph := self.rewrite(node.graph(name), editor):
                    changed[name] = subgraph
            if changed:
                editor.substitute(node, [node.replace(attributes={**node.attributes, **changed})])
        for rule, apply in self.rules.items():
            if rule.clue or editor.is_changed:
                # Weights may be denormal, and the program may have told numpy to raise for that.
                with np.errstate(all="ignore"):
                    self.counts[rule.name] += apply(editor)
        return editor.finish() if editor.is_changed else None

    def _analysed(self, graph: Graph, tensor: str) -> Value | None:
        return self.analysis.get(graph, {}).get(tensor)

    @cached_property
    def analysis(self) -> Mapping[Graph, Values]:
        """Of the original model. It stays true, since each tensor that is kept keeps its value."""
        return infer(self.model, replaceable=self.context.replaceable)


def _was_rewritten(main: Graph) -> bool:
    """As a compiled model may have been. The names of new tensors would clash with its own."""
    return any(
        name.startswith(PREFIX)
        for graph in main.walk()
        for name in (*graph.producers, *graph.initializers, *(each.name for each in graph.inputs))
    )
