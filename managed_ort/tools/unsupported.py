"""Finding all that the runtime lacks for a model, where a failed load names only the first.

The C API has no list of versions or operators. So each is tried in a model of its own.
"""

import re
from collections.abc import Iterator, Mapping

import attrs

from managed_ort._native.functions import decode, encode
from managed_ort.errors import InvalidModelError
from managed_ort.loading.fallback import open_on_first_working_provider
from managed_ort.loading.model_input import MAX_BYTES, ModelLike
from managed_ort.loading.runtime_model import RuntimeModel
from managed_ort.loading.source import Source
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file import edits, tags, writer
from managed_ort.model_file.declarations import opsets_of
from managed_ort.model_file.reader import ModelFile, Node, operator_in
from managed_ort.model_file.wire import parts, size_of, text
from managed_ort.model_file.writer import field
from managed_ort.options.session import GraphOptimization, SessionOptions, session_options
from managed_ort.tools.inspecting import structure_of

_OLD_IR_VERSION, _OLD_OPSET = 8, 13
_IR_LIMIT, _OPSET_LIMIT = r"max supported IR version: (\d+)", r"is till opset (\d+)"
_NO_OPERATOR = r"No Op registered for|is not a registered function/op|is deprecated in domain"
_NO_KERNEL = r"Could not find an implementation for (\S+)\((\d+)\) node"


def find_unsupported(model: ModelLike, options: SessionOptions | None = None) -> tuple[str, ...]:
    """Each version and operator of a model that this runtime lacks, in a line of text.

    It starts the runtime, and needs neither the model's weights nor its external data. The
    providers and custom-operator libraries of `options` count. A known operator may still lack a
    kernel for its element types, which shows only if nothing else is lacking.
    """
    given = session_options(options)
    plain = SessionOptions(
        custom_op_libraries=given.custom_op_libraries, intra_op_threads=1, log_level="fatal"
    )
    with structure_of(model) as found:
        if isinstance(found, bytes):  # the ORT format, which either opens or does not
            return ()
        trial = attrs.evolve(
            plain,
            providers=given.providers,
            device=given.device,
            graph_optimization=GraphOptimization.DISABLED,
        )
        return tuple(_unknown(found, plain)) or tuple(_without_kernels(found, trial))


def _without_kernels(model: ModelFile, options: SessionOptions) -> Iterator[str]:
    """The runtime names the first such node in the file, so each that it names moves to the end."""
    named: set[bytes] = set()
    while sum(map(size_of, pieces := edits.for_a_trial(model, last=named))) <= MAX_BYTES:
        found = re.search(_NO_KERNEL, _refusal(writer.joined(pieces).tobytes(), options))
        if not found or encode(found[1]) in named:
            return
        named.add(encode(found[1]))
        yield f"a kernel for version {found[2]} of {found[1]} on its element types"


def _unknown(model: ModelFile, options: SessionOptions) -> Iterator[str]:
    needed = model.ir_version
    if most := re.search(_IR_LIMIT, _refusal(_probe({"": _OLD_OPSET}, ir_version=needed), options)):
        yield f"IR version {needed} (it reads up to {most[1]})"
    functions = parts(model.whole, tags.MODEL_FUNCTION)
    imports = [each for function in functions for each in parts(function, tags.FUNCTION_OPSET)]
    opsets = opsets_of(imports + model.opsets)
    for domain, version in opsets.items():
        if most := re.search(_OPSET_LIMIT, _refusal(_probe({domain: version}), options)):
            yield f"opset {version} of {domain or 'ai.onnx'} (it has up to {most[1]})"
            opsets[domain] = int(most[1])
    defined = {
        operator_in(text(each, tags.FUNCTION_DOMAIN), text(each, tags.FUNCTION_NAME))
        for each in functions
    }
    nodes = {part.operator: part for part in model.walk() if isinstance(part, Node)}
    for operator in sorted(nodes.keys() - defined - {b""}):
        name = text(nodes[operator].message, tags.NODE_OPERATOR)
        domain = decode(operator.removesuffix(name).removesuffix(b"."))
        probe = _probe({domain: opsets.get(domain, 1)}, name, domain)
        if re.search(_NO_OPERATOR, _refusal(probe, options)):
            yield f"operator {decode(operator)} at opset {opsets.get(domain, 1)}"


def _probe(
    opsets: Mapping[str, int],
    operator: bytes = b"Identity",
    domain: str = "",
    ir_version: int = _OLD_IR_VERSION,
) -> bytes:
    """A model of one node, which is refused for its input's type if the operator is known.

    That check comes before shape inference, which could crash on a node with the wrong inputs.
    """
    value_type = field(tags.TYPE_TENSOR, field(tags.ELEMENT_TYPE, TensorElementType.FLOAT))
    for _ in range(2):  # no operator takes a sequence of sequences
        value_type = field(tags.TYPE_SEQUENCE, field(tags.CONTAINED, value_type))
    node = writer.node(operator, [b"x"], [b"y"]) + field(tags.NODE_DOMAIN, encode(domain))
    graph = field(tags.GRAPH_NODE, node) + field(tags.GRAPH_OUTPUT, field(tags.VALUE_NAME, b"y"))
    graph += field(
        tags.GRAPH_INPUT, field(tags.VALUE_NAME, b"x") + field(tags.VALUE_TYPE, value_type)
    )
    imports = (
        field(
            tags.MODEL_OPSET, field(tags.OPSET_DOMAIN, encode(name)) + field(tags.OPSET_VERSION, n)
        )
        for name, n in opsets.items()
    )
    return (
        field(tags.MODEL_IR_VERSION, ir_version)
        + field(tags.MODEL_GRAPH, graph)
        + b"".join(imports)
    )


def _refusal(model: bytes, options: SessionOptions) -> str:
    """What the runtime says against a model, if anything."""
    try:
        open_on_first_working_provider(RuntimeModel.unchanged(Source(data=model)), options)
    except InvalidModelError as error:
        return error.runtime_message or ""
    return ""
