"""An entry in the table of operators, and how a file of rules makes its entries."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from managed_ort.graph.call import Call
from managed_ort.graph.values import Value

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"

Rule = Callable[[Call], Value | Sequence[Value]]


class Operator(NamedTuple):
    """All that is known about one operator."""

    rule: Rule | None
    """Gives what is known of the outputs. Without one, the operator ends a proof."""
    sized_by: tuple[int, ...] | None = ()
    """The inputs whose values, with the shapes of all, decide the output shapes and the cost.

    It is None if anything else takes part, or if the operator is not known well enough to say.
    """
    reads_elements: bool = True
    repeats: bool = False
    """Whether it runs a subgraph any number of times."""
    in_place: tuple[tuple[int, int], ...] = ()
    """The caches that it is made to update in place, as an input's and an output's position."""


class Family(dict[str, Operator]):
    """The operators of one file, by `Node.operator`."""

    def rule(
        self,
        names: str,
        *,
        domain: str = "",
        sized_by: tuple[int, ...] | None = (),
        reads_elements: bool = True,
        repeats: bool = False,
        in_place: tuple[tuple[int, int], ...] = (),
    ) -> Callable[[Rule], Rule]:
        """Enters a function as the rule of the operators in `names`, which spaces separate."""

        def enter(rule: Rule) -> Rule:
            for name in names.split():
                operator = Operator(rule, sized_by, reads_elements, repeats, in_place)
                self[f"{domain}.{name}" if domain else name] = operator
            return rule

        return enter
