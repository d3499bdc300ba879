"""`SessionOptions.shared_initializers`: arrays that several sessions use as their weights."""

import contextlib
import weakref
from collections.abc import Mapping

import attrs

from managed_ort._native import api
from managed_ort._native.functions import decode
from managed_ort._native.handles import Handle
from managed_ort._native.memory import address_of
from managed_ort._untyped import UserData
from managed_ort.environment.logs import logger
from managed_ort.errors import InvalidArgumentError, ProviderUnavailableError, listing, unknown_name
from managed_ort.loading.source import Source
from managed_ort.metadata.element_types import element_type_of
from managed_ort.model_file.reader import Graph, Stored, element_type_numbered
from managed_ort.options.session import GraphOptimization, SessionOptions
from managed_ort.values.kinds.payload import handle_of, summary

# The runtime repacks some weights for its kernels, and sessions share those copies through a
# container. Each set of arrays has its own, by their addresses, while a session keeps it. A single
# container would hold every model's packed weights until the last such session had closed.
_containers: weakref.WeakValueDictionary[frozenset[int], Handle] = weakref.WeakValueDictionary()


def check_against_model(source: Source, options: SessionOptions) -> SessionOptions:
    """Check the arrays against the model, and return options under which they take effect.

    The runtime would ignore a misspelt name and trust a wrong shape. Its optimisers fold the
    model's own values into the graph, so they must not run if an array has other values.
    """
    if source.ort_format:
        raise InvalidArgumentError("shared_initializers need a model in the ONNX format")
    changed = _names_with_other_values(source, options.shared_initializers)
    if changed and options.graph_optimization is not GraphOptimization.DISABLED:
        logger().warning(
            "not optimising %s, as %s may differ from its own", str(source), listing(changed)
        )
        return attrs.evolve(options, graph_optimization=GraphOptimization.DISABLED)
    return options


def require_models_own_values(source: Source, arrays: Mapping[str, UserData]) -> None:
    """Raise if an array differs from the model's own weights.

    Every provider but the CPU silently ignores the arrays, and computes with the model's weights.
    """
    if changed := _names_with_other_values(source, arrays):
        raise ProviderUnavailableError(
            f"it would compute with the model's own {listing(changed)}, which shared_initializers "
            "replace only on the CPU"
        )


def add_to_options(native_options: Handle, arrays: Mapping[str, UserData]) -> list[Handle]:
    """Add the arrays to an OrtSessionOptions. The session must keep the returned tensors alive."""
    tensors = [handle_of(array) for array in arrays.values()]
    for name, tensor in zip(arrays, tensors, strict=True):
        api.AddInitializer(native_options, name, tensor)
    return tensors


def container_for(arrays: Mapping[str, UserData]) -> Handle:
    """The OrtPrepackedWeightsContainer of all sessions that are given these arrays."""
    addresses = frozenset(map(address_of, arrays.values()))
    return _containers.setdefault(addresses, api.CreatePrepackedWeightsContainer())


def _names_with_other_values(source: Source, arrays: Mapping[str, UserData]) -> list[str]:
    """The arrays that may differ from their initializers. A wrong name, type or shape raises."""
    with source.parsed() as model:
        graphs = (part for part in model.walk() if isinstance(part, Graph))
        known = {decode(each.name): each for graph in graphs for each in graph.initializers()}
        for name, array in arrays.items():
            if name not in known:
                raise InvalidArgumentError(unknown_name("shared initializer", name, known))
            _check_type_and_shape(name, known[name], array)
        return [
            name
            for name, array in arrays.items()
            if not _has_same_bytes(known[name], source, array.tobytes())
        ]


def _check_type_and_shape(name: str, stored: Stored, array: UserData) -> None:
    element_type = element_type_numbered(stored.element_type)
    if element_type != element_type_of(array.dtype) or stored.shape != array.shape:
        raise InvalidArgumentError(
            f"shared initializer {name!r} is {element_type}{list(stored.shape)} in the "
            f"model, not {summary(array)}"
        )


def _has_same_bytes(stored: Stored, source: Source, data: bytes) -> bool:
    """Whether a tensor of the model holds exactly `data`. One that we cannot read does not."""
    if not stored.external:
        return bytes(stored.data) == data
    with contextlib.suppress(OSError, KeyError, ValueError):
        if source.data_dir and (path := source.data_dir / stored.external["location"]).is_file():
            with path.open("rb") as file:
                file.seek(int(stored.external.get("offset", 0)))
                return file.read(len(data)) == data
    return False
