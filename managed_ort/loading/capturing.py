"""Whether to load a model with graph capture switched on. `execution/capture/` does the rest.

A replay repeats the device's work, and nothing that the host did. While it loads, the runtime
itself refuses a model that moves data between the two. The other obstacles are found here.
"""

from collections.abc import Sequence

from managed_ort.environment.devices import Device, short_name
from managed_ort.errors import printable
from managed_ort.graph.model import Node
from managed_ort.graph.operators import OPERATORS
from managed_ort.graph.reading import read_model
from managed_ort.loading import providers
from managed_ort.loading.providers import Candidate
from managed_ort.loading.source import Source
from managed_ort.options.session import ExecutionMode, SessionOptions
from managed_ort.values.kinds.device_memory import place_named

_SWITCHES = {"cuda": "enable_cuda_graph", "webgpu": "enableGraphCapture"}


def obstacle(chosen: Sequence[Candidate], source: Source, options: SessionOptions) -> str | None:
    """Why a session on these providers cannot capture, or None if it may try."""
    provider = short_name(chosen[0].name)
    if provider not in _SWITCHES or not providers.only_cpu(chosen[1:]):
        return "it needs CUDA or WebGPU, with no other provider than the CPU"
    # The releases that need a lock also replay nothing, and can hang with the switch on.
    if provider == "webgpu" and providers.device_lock_for(chosen):
        return "it needs the WebGPU plugin 0.5 or later, on runtime 1.31 or later"
    if options.execution_mode is ExecutionMode.PARALLEL:
        return "it needs the sequential execution mode"
    if options.profile_prefix:
        return "a profile would show nothing of a replayed run"
    if source.analysis.outline is None:
        return "the graph of a .ort file cannot be checked"
    for node in read_model(source.analysis.outline).graph.nodes:
        if problem := _problem_with(node, provider):
            return printable(f"{node} {problem}")
    return None


def _problem_with(node: Node, provider: str) -> str | None:
    if node.subgraph_names:
        return "runs a subgraph"
    operator = OPERATORS.get(node.operator)
    if operator is None or operator.rule is None:
        return "is not known to do the same work in every run"
    may_drop_out = node.op_type == "Dropout" and node.input(2)
    if may_drop_out or node.op_type.startswith(("Bernoulli", "Random")):
        return "is random, and a replay would repeat its numbers"
    if node.op_type == "BatchNormalization" and len(node.outputs) > 1:
        return "writes to its inputs"
    # With the switch on, these kernels refuse many inputs even in an ordinary run.
    if provider == "webgpu" and node.op_type.endswith("Attention"):
        return "cannot be captured by WebGPU"
    return None


def switched_on(chosen: Sequence[Candidate]) -> list[Candidate]:
    first, *others = chosen
    settings = {**first.settings, _SWITCHES[short_name(first.name)]: "1"}
    return [first._replace(settings=settings), *others]


def device_of(chosen: Sequence[Candidate]) -> Device | None:
    """The device whose memory the first provider works in."""
    first = chosen[0]
    if first.devices:
        return place_named(first.devices[0])
    return place_named(f"{first.name}:{providers.cuda_index(chosen) or 0}")
