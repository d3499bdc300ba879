"""Initializers that several sessions use, and the pre-packed forms that they share."""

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

# One container for each set of arrays, for as long as a session keeps it. A single container
# would hold every model's packed weights until the last such session closed.
_containers: weakref.WeakValueDictionary[frozenset[int], Handle] = weakref.WeakValueDictionary()


def reconcile(options: SessionOptions, source: Source) -> SessionOptions:
    """Check the arrays against the model, and return options under which they take effect.

    The runtime would ignore a misspelt name and trust a wrong shape. Its optimisers fold the
    model's own values into the graph, so they must not run if an array has other values.
    """
    if source.ort_format:
        raise InvalidArgumentError("shared_initializers need a model in the ONNX format")
    changed = _differing(options.shared_initializers, source)
    if changed and options.graph_optimization is not GraphOptimization.DISABLED:
        logger().warning(
            "not optimising %s, as %s may differ from its own", str(source), listing(changed)
        )
        return attrs.evolve(options, graph_optimization=GraphOptimization.DISABLED)
    return options


def refuse_other_values(arrays: Mapping[str, UserData], source: Source) -> None:
    """For a provider other than the CPU, which takes the model's own values without a word."""
    if changed := _differing(arrays, source):
        raise ProviderUnavailableError(
            f"it would compute with the model's own {listing(changed)}, which shared_initializers "
            "replace only on the CPU"
        )


def _differing(arrays: Mapping[str, UserData], source: Source) -> list[str]:
    with source.reading() as model:
        graphs = (part for part in model.walk() if isinstance(part, Graph))
        known = {decode(each.name): each for graph in graphs for each in graph.initializers()}
        for name, array in arrays.items():
            if name not in known:
                raise InvalidArgumentError(unknown_name("shared initializer", name, known))
            stored = known[name]
            element_type = element_type_numbered(stored.element_type)
            if (element_type, stored.shape) != (element_type_of(array.dtype), array.shape):
                raise InvalidArgumentError(
                    f"shared initializer {name!r} is {element_type}{list(stored.shape)} in the "
                    f"model, not {summary(array)}"
                )
        return [n for n in arrays if not _holds(known[n], source, arrays[n].tobytes())]


def _holds(stored: Stored, source: Source, data: bytes) -> bool:
    if not stored.external:
        return bytes(stored.data) == data
    with contextlib.suppress(OSError, KeyError, ValueError):
        if source.data_dir and (path := source.data_dir / stored.external["location"]).is_file():
            with path.open("rb") as file:
                file.seek(int(stored.external.get("offset", 0)))
                return file.read(len(data)) == data
    return False


def add(native: Handle, arrays: Mapping[str, UserData]) -> tuple[Handle, list[Handle]]:
    """Add arrays to an OrtSessionOptions. The session must keep the container and the tensors."""
    tensors = [handle_of(array) for array in arrays.values()]
    for name, tensor in zip(arrays, tensors, strict=True):
        api.AddInitializer(native, name, tensor)
    key = frozenset(map(address_of, arrays.values()))
    return _containers.setdefault(key, api.CreatePrepackedWeightsContainer()), tensors
