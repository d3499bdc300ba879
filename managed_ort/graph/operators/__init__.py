"""The one table of operators. An operator that is not in it gets no proof and no fast path.

Each file holds one family. To cover another operator, add its rule to a family, and add a case
for it to tests/graph/cases/, whose tests fail until there is one.
"""

from collections.abc import Mapping

from managed_ort.graph.operators import (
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
from managed_ort.graph.operators.family import MICROSOFT, ML, Operator

OPERATORS: Mapping[str, Operator] = {
    **attention.FAMILY,
    **axiswise.FAMILY,
    **classical.FAMILY,
    **control.FAMILY,
    **elementwise.FAMILY,
    **generators.FAMILY,
    **indexing.FAMILY,
    **layout.FAMILY,
    **products.FAMILY,
    **spatial.FAMILY,
}

# A later opset may give an operator an attribute that its rule does not know of.
NEWEST_OPSETS = {"": 29, ML: 5, MICROSOFT: 1}
