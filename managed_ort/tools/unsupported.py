"""`find_unsupported`: all that the runtime lacks for a model. A failed load names only the first.

The C API does not list the versions and operators that it supports. So we make a *probe* for each,
which is a model of one node, and read the error that the runtime gives for it.
"""

import os
import re
from collections.abc import Iterator, Mapping

import attrs

from managed_ort._native.functions import decode, encode
from managed_ort.errors import InvalidModelError, clears_frames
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
from managed_ort.session import InferenceSession
from managed_ort.tools.inspecting import structure_of

# Versions that every supported runtime reads, for probes that ask about something else.
_SAFE_IR_VERSION = 8
_SAFE_OPSET = 13

# Patterns in the runtime's errors.
_IR_LIMIT = r"max supported IR version: (\d+)"
_OPSET_LIMIT = r"is till opset (\d+)"
_NO_OPERATOR = r"No Op registered for|is not a registered function/op|is deprecated in domain"
_NO_KERNEL = r"Could not find an implementation for (?P<operator>\S+)\((?P<version>\d+)\) node"


@clears_frames
def find_unsupported(model: ModelLike, options: SessionOptions | None = None) -> tuple[str, ...]:
    """List each version and operator of a model that this runtime lacks, or why it does not load.

    It starts the runtime, but needs neither the model's weights nor its external data. A known
    operator may still lack a kernel for its element types. That shows only if nothing else is
    lacking.

    Args:
        model: Anything that `InferenceSession` takes as a model.
        options: Their providers, device and custom-operator libraries decide what is lacking.

    Returns:
        A line of text for each thing that is lacking. If nothing is, but the model is at fault
        itself, there is one line that starts with `does not load: `. Otherwise it is empty.

    Raises:
        ModelNotFoundError: There is no such file.
        InvalidModelError: The file is damaged, or is no model.
        ProviderUnavailableError: No provider that `options` ask for is available.

    Example:
        >>> find_unsupported("model.onnx")
        ()
    """
    given = session_options(options)
    for_probes = SessionOptions(
        custom_op_libraries=given.custom_op_libraries, intra_op_threads=1, log_level="fatal"
    )
    for_kernels = attrs.evolve(
        for_probes,
        providers=given.providers,
        device=given.device,
        graph_optimization=GraphOptimization.DISABLED,
    )
    with structure_of(model) as found:
        if isinstance(found, bytes):
            return tuple(_load_failure(found, given))  # Only the runtime reads the ORT format.
        if lacking := tuple(_unknown_versions_and_operators(found, for_probes)):
            return lacking
        missing_kernels, last_error = _load_without_weights(found, for_kernels)
        if missing_kernels or not last_error:
            return missing_kernels
        # That load may have failed only for lack of the weights, so the whole model decides.
        is_path = isinstance(model, str | os.PathLike)
        whole = model if is_path else writer.joined([found.whole]).tobytes()
    return tuple(_load_failure(whole, given))


def _unknown_versions_and_operators(model: ModelFile, options: SessionOptions) -> Iterator[str]:
    probe = _probe({"": _SAFE_OPSET}, ir_version=model.ir_version)
    if limit := re.search(_IR_LIMIT, _error_for(probe, options)):
        yield f"IR version {model.ir_version} (it reads up to {limit[1]})"

    functions = model.function_messages
    function_opsets = [each for body in functions for each in parts(body, tags.FUNCTION_OPSET)]
    opsets = opsets_of(function_opsets + model.opsets)
    for domain, version in opsets.items():
        if limit := re.search(_OPSET_LIMIT, _error_for(_probe({domain: version}), options)):
            yield f"opset {version} of {domain or 'ai.onnx'} (it has up to {limit[1]})"
            opsets[domain] = int(limit[1])  # so that its operators can still be probed

    defined_by_model = {
        operator_in(text(body, tags.FUNCTION_DOMAIN), text(body, tags.FUNCTION_NAME))
        for body in functions
    }
    nodes = {part.operator: part for part in model.walk() if isinstance(part, Node)}
    for operator in sorted(nodes.keys() - defined_by_model - {b""}):
        name = text(nodes[operator].message, tags.NODE_OPERATOR)
        domain = decode(operator.removesuffix(name).removesuffix(b"."))
        version = opsets.get(domain, 1)
        if re.search(_NO_OPERATOR, _error_for(_probe({domain: version}, name, domain), options)):
            yield f"operator {decode(operator)} at opset {version}"


def _load_without_weights(model: ModelFile, options: SessionOptions) -> tuple[tuple[str, ...], str]:
    """Return a line for each operator that lacks a kernel, and the last load's error, if any.

    The runtime names only the first such node in the file. So the nodes of each operator that it
    has named are moved to the end, and the model is loaded again.
    """
    lines: dict[bytes, str] = {}  # by operator
    error = ""
    while True:
        pieces = edits.for_a_trial(model, last=lines.keys())
        if sum(map(size_of, pieces)) > MAX_BYTES:
            break
        error = _error_for(writer.joined(pieces).tobytes(), options)
        found = re.search(_NO_KERNEL, error)
        if not found or encode(found["operator"]) in lines:
            break
        kernel = f"version {found['version']} of {found['operator']}"
        lines[encode(found["operator"])] = f"a kernel for {kernel} on its element types"
    return tuple(lines.values()), error


def _load_failure(model: ModelLike, options: SessionOptions) -> Iterator[str]:
    """Open the whole model, without logging or writing any file."""
    quiet = attrs.evolve(
        options, log_level="fatal", cache_dir=None, optimized_model_path=None, profile_prefix=None
    )
    try:
        InferenceSession(model, quiet).close()
    except InvalidModelError as error:
        yield f"does not load: {error}"


def _probe(
    opsets: Mapping[str, int],
    operator: bytes = b"Identity",
    domain: str = "",
    ir_version: int = _SAFE_IR_VERSION,
) -> bytes:
    """A model of one node, whose input has a type that no operator accepts.

    If the runtime knows the operator, it refuses the model for that type. It does so before shape
    inference, which could crash on a node that has the wrong number of inputs.
    """
    value_type = field(tags.TYPE_TENSOR, field(tags.ELEMENT_TYPE, TensorElementType.FLOAT))
    for _ in range(2):  # a sequence of sequences
        value_type = field(tags.TYPE_SEQUENCE, field(tags.CONTAINED, value_type))
    graph_input = field(tags.VALUE_NAME, b"x") + field(tags.VALUE_TYPE, value_type)
    node = writer.node(operator, [b"x"], [b"y"]) + field(tags.NODE_DOMAIN, encode(domain))

    graph = field(tags.GRAPH_NODE, node)
    graph += field(tags.GRAPH_INPUT, graph_input)
    graph += field(tags.GRAPH_OUTPUT, field(tags.VALUE_NAME, b"y"))
    model = field(tags.MODEL_IR_VERSION, ir_version) + field(tags.MODEL_GRAPH, graph)
    for name, version in opsets.items():
        opset = field(tags.OPSET_DOMAIN, encode(name)) + field(tags.OPSET_VERSION, version)
        model += field(tags.MODEL_OPSET, opset)
    return model


def _error_for(model: bytes, options: SessionOptions) -> str:
    """The runtime's own message for loading a model, or an empty string if it loads."""
    try:
        open_on_first_working_provider(RuntimeModel.unchanged(Source(data=model)), options)
    except InvalidModelError as error:
        return error.runtime_message or ""
    return ""
