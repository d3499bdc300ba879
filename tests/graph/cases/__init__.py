"""For each operator that has a rule, how to add a random use of it to a graph.

A case takes a `Builder` and the operator's name, and returns one tensor or a list of them. It
picks axes and partners blindly, so many of its graphs mix their rows.
"""

from tests.graph.cases import (  # noqa: F401
    attention,
    axiswise,
    classical,
    control,
    elementwise,
    generators,
    indexing,
    layout,
    products,
    spatial,
)
from tests.graph.cases.common import CASES

__all__ = ["CASES"]
