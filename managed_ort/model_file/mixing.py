"""What a graph shows against merging requests into one run."""

from collections.abc import Iterable

from managed_ort._native.functions import decode
from managed_ort.model_file.reader import Graph, ModelFile, Node


def words_of(operators: Iterable[bytes]) -> list[bytes]:
    """How the file spells operators: without their domain."""
    return [operator.rpartition(b".")[2] for operator in operators]


def _each(names: str, *positions: int, domain: str = "") -> dict[bytes, tuple[int, ...]]:
    return dict.fromkeys(((domain + name).encode() for name in names.split()), positions)


REDUCTIONS = _each(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""",
    1,
)

SHAPE_READERS = (b"Shape", b"Size")

# Operators with which requests cannot share a run: why, and the inputs and outputs that it takes.
UNBATCHABLE: dict[bytes, tuple[str, int, int]] = {
    name: (reason, inputs, outputs)
    for names, reason, inputs, outputs in (
        ("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "is random", 0, 0),
        ("Bernoulli Multinomial com.microsoft.Sampling", "is random", 0, 0),
        ("Dropout com.microsoft.BitmaskDropout com.microsoft.BiasDropout", "may be random", 3, 0),
        (
            """DynamicQuantizeLinear com.microsoft.DynamicQuantizeMatMul
            com.microsoft.DynamicQuantizeLSTM""",
            "takes its scale from the whole batch",
            0,
            0,
        ),
        ("BatchNormalization", "takes its statistics from the whole batch in training", 0, 2),
        ("com.microsoft.EPContext", "hides what it computes", 0, 0),
    )
    for name in _each(names)
}


def why_unbatchable(model: ModelFile) -> str | None:
    reduces_all = False
    for node in model.walk(*words_of(UNBATCHABLE), b"Reduce"):
        if isinstance(node, Node):
            reason, inputs, outputs = UNBATCHABLE.get(node.operator, ("", 0, 0))
            if reason and len(node.inputs) >= inputs and len(node.outputs) >= outputs:
                return f"the graph has {decode(node.operator)}, which {reason}"
            reduces_all = reduces_all or _reduces_all_axes(node)
    return _reduction_of_inputs(model) if reduces_all else None


def _reduces_all_axes(node: Node) -> bool:
    return (
        node.operator in REDUCTIONS
        and not any(node.inputs[1:])
        and b"axes" not in node.attributes()
    )


def _reduction_of_inputs(model: ModelFile) -> str | None:
    """Checks would miss one that only rare values bring into play, as in `max(x, x.max() - 8)`."""
    fixed = {b""}  # tensors that the values of the inputs have no part in
    for part in model.walk():
        if isinstance(part, Graph):
            fixed.update(part.stored_names())
        elif part.operator in SHAPE_READERS or (fixed >= {*part.inputs} and not part.subgraphs):
            fixed.update(part.outputs)
        elif _reduces_all_axes(part):
            return f"the graph has {decode(part.operator)} over all axes, the batch's among them"
    return None
