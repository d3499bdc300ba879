"""Matching what the caller named against the model, with errors that say which name."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from numpy import ndarray

from managed_ort._untyped import UserData
from managed_ort.environment.devices import Device
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    about,
    listing,
    unknown_name,
)
from managed_ort.metadata.model import Description
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.conversion import tables, user_data
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Payload, Tensor
from managed_ort.values.named import DisposableNamedOnnxValue, NamedOnnxValue

T = TypeVar("T")


class Table(Protocol):
    """A pandas or polars DataFrame, or an Arrow table or record batch."""

    @property
    def columns(self) -> object: ...


Records = Sequence[Mapping[str, UserData]]
NamedValues = Iterable[NamedOnnxValue | DisposableNamedOnnxValue]
Inputs = Mapping[str, UserData] | NamedValues | Table | Records
Names = tuple[str, ...] | None
OutputNames = str | Iterable[str] | None


def feed_of(
    inputs: object, columns: Mapping[str, NodeMetadata] | None = None
) -> dict[str, UserData]:
    """Inputs as a dict by name. A table is accepted if its `columns` are described."""
    if isinstance(inputs, dict | Mapping):
        return dict(inputs)
    if columns is not None and tables.is_table(inputs):
        return tables.feed_of(inputs, columns)
    if hasattr(type(inputs), "to_frame"):
        raise InvalidTypeError("a Series is no table; take one row as a table, as in df.iloc[[0]]")
    feed = {}
    # Iterating over a single result or an array would give its rows.
    is_single = isinstance(inputs, DisposableNamedOnnxValue | ndarray)
    for item in inputs if isinstance(inputs, Iterable) and not is_single else [inputs]:
        if not isinstance(item, NamedOnnxValue | DisposableNamedOnnxValue):
            raise InvalidTypeError(
                "inputs come first, as a mapping by name or as named values, as in "
                f"run({{'x': array}}, ['y']); got a {type(inputs).__name__}"
            )
        if not isinstance(item.name, str):
            raise InvalidTypeError(f"an input's name is a str, not {item.name!r:.60}")
        if item.name in feed:
            raise InvalidArgumentError(f"input {item.name!r} is given twice")
        feed[item.name] = item.value if isinstance(item, NamedOnnxValue) else item
    return feed


def names_of(output_names: UserData) -> Names:
    if output_names is None:
        return None
    if isinstance(output_names, str):
        return (output_names,)
    # A dict here means that the caller has used the official binding's order of arguments.
    if not isinstance(output_names, dict):
        try:
            names = tuple(output_names)
            hash(names)
            return names
        except TypeError:
            pass
    raise InvalidTypeError(
        "inputs come first and output names second, as in run({'x': array}, ['y']); "
        f"got a {type(output_names).__name__} for the names"
    )


def input_node(model: Description, name: str) -> NodeMetadata:
    for nodes in model.inputs, model.initializers, model.fixed_inputs:
        if isinstance(name, str) and name in nodes:
            return nodes[name]
    raise InvalidArgumentError(unknown_name("input", name, [*model.inputs, *model.initializers]))


def input_nodes(model: Description, names: Sequence[str]) -> list[NodeMetadata]:
    nodes = [input_node(model, name) for name in names]
    given = set(names)
    missing = [
        str(node)
        for node in model.inputs.values()
        if node.name not in given and node.value_type is not OnnxValueType.OPTIONAL
    ]
    if missing:
        raise InvalidArgumentError(f"missing input{'s' * (len(missing) > 1)} {listing(missing)}")
    return nodes


def output_node(model: Description, name: str) -> NodeMetadata:
    if not isinstance(name, str) or name not in model.outputs:
        raise InvalidArgumentError(unknown_name("output", name, model.outputs))
    node = model.outputs[name]
    try:
        user_data.require_supported(node)
    except OnnxRuntimeError as error:
        about(f"output {name!r}", error)
        raise
    return node


def output_nodes(model: Description, names: Sequence[str] | None) -> list[NodeMetadata]:
    nodes: dict[str, NodeMetadata] = {}
    for name in model.outputs if names is None else names:
        node = output_node(model, name)
        if name in nodes:
            raise InvalidArgumentError(f"output {name!r} is asked for twice")
        nodes[name] = node
    if not nodes:
        raise InvalidArgumentError("no output is asked for; leave output_names out to get them all")
    return list(nodes.values())


def carried(carry: object, outputs: Collection[str], inputs: Collection[str]) -> dict[str, str]:
    """A `carry`: for each output that is state, the input that it becomes."""
    if not isinstance(carry, Mapping):
        raise InvalidTypeError(f"carry: expected a mapping of output to input, got {carry!r}")
    for output, name in carry.items():
        for kind, given, known in ("output", output, outputs), ("input", name, inputs):
            if not isinstance(given, str) or given not in known:
                cause = unknown_name(kind, given, known)
                raise InvalidArgumentError(f"carry maps outputs to inputs: {cause}")
    if len(set(carry.values())) < len(carry):
        raise InvalidArgumentError("carry: two outputs are fed to the same input")
    return dict(carry)


def convert_input(data: object, node: NodeMetadata) -> Payload:
    return _with_name_in_errors("input", node, data, user_data.convert)


def convert_target(data: object, node: NodeMetadata) -> Tensor:
    return _with_name_in_errors("output", node, data, user_data.to_target)


def place_for(device: device_memory.DeviceLike, node: NodeMetadata) -> Device | None:
    """The device on which to leave an output, or None for host memory."""
    place = device_memory.place_named(device)
    numeric = (
        node.value_type is OnnxValueType.TENSOR and node.element_type and node.element_type.bits
    )
    if place and not numeric:
        raise InvalidTypeError(f"only numeric tensors can stay on a device, not output {node}")
    return place


def _with_name_in_errors(
    kind: str, node: NodeMetadata, data: object, action: Callable[[object, NodeMetadata], T]
) -> T:
    """Call `action`, and put the node's name in what it raises."""
    try:
        return action(data, node)
    except OnnxRuntimeError as error:
        about(f"{kind} {node.name!r}", error)
        raise
