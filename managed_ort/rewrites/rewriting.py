"""Applies rules to a model's main graph and to its subgraphs."""

import collections
import functools
import importlib
from collections.abc import Collection, Mapping

import attrs
import numpy as np

from managed_ort._cached import cached_property
from managed_ort.errors import InvalidModelError
from managed_ort.graph.analysis import Values, infer
from managed_ort.graph.model import Graph, Model
from managed_ort.graph.values import Value
from managed_ort.model_file.declarations import FIRST_IR_WITH_OVERRIDES
from managed_ort.model_file.writer import Pieces
from managed_ort.rewrites.catalog import RULES, Target
from managed_ort.rewrites.clues import Outline
from managed_ort.rewrites.declared_shapes import declares_a_wrong_size
from managed_ort.rewrites.editing import PREFIX, Context, Editor
from managed_ort.rewrites.writing import model_with

# The rules are written for the operators of these versions of the standard.
_OPSETS = range(11, 27)
_MODULES = {
    rule: importlib.import_module(f"managed_ort.rewrites.rules.{rule.name}") for rule in RULES
}


@attrs.frozen
class Rewritten:
    pieces: Pieces
    """The new model. Those that it shares with the old one are still in the old one's file."""
    counts: Mapping[str, int]
    """How often each rule was applied."""


def rewrite(
    model: Model, outline: Outline, target: Target, replaceable: Collection[str]
) -> Rewritten | None:
    """None if no rule applies. `replaceable` names the constants that the session replaces."""
    opset = model.opsets.get("", 0)
    if opset not in _OPSETS or model.ir_version < FIRST_IR_WITH_OVERRIDES:
        return None
    one_pass = _Pass(model, outline, Context(opset, target, replaceable))
    try:
        if not all(map(_can_be_edited, model.graph.walk())):
            return None
        graph = one_pass.rewrite(model.graph, None)
        if graph is None or declares_a_wrong_size(model.graph, lambda: one_pass.analysis):
            return None
        return Rewritten(model_with(model, graph), +one_pass.counts)
    except (InvalidModelError, IndexError):
        return None  # A node is malformed, which the runtime will report.
    except RecursionError:
        return None  # A chain of hundreds of Identity nodes is too long to follow.


@attrs.define(slots=False)
class _Pass:
    """Over all the graphs of one model, from the innermost."""

    model: Model
    outline: Outline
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
        for rule, module in _MODULES.items():
            if editor.is_changed or self.outline.has(rule.clue):
                # Weights may be denormal, and the program may have told numpy to raise for that.
                with np.errstate(all="ignore"):
                    self.counts[rule.name] += module.apply(editor)
        return editor.finish() if editor.is_changed else None

    def _analysed(self, graph: Graph, tensor: str) -> Value | None:
        return self.analysis.get(graph, {}).get(tensor)

    @cached_property
    def analysis(self) -> Mapping[Graph, Values]:
        """Of the original model. It stays true, since each tensor that is kept keeps its value."""
        return infer(self.model, replaceable=self.context.replaceable)


def _can_be_edited(graph: Graph) -> bool:
    """Whether each tensor is computed once, and no name could clash with those that rules make.

    A compiled model has such names if it was rewritten before it was saved.
    """
    computed = [name for node in graph.nodes for name in node.outputs if name]
    names = *computed, *graph.initializers, *(each.name for each in graph.inputs)
    is_rewritten = any(name.startswith(PREFIX) for name in names)
    return len(computed) == len(graph.producers) and not is_rewritten
