"""The fixed buffers of a prepared run, by name."""

from collections.abc import Iterator, Mapping

import numpy as np

from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, unknown_name
from managed_ort.execution import naming
from managed_ort.metadata.node import NodeMetadata
from managed_ort.values.kinds.payload import summary


class Buffers(Mapping[str, Array]):
    """Views of fixed buffers by name. Assigning to a name copies the data into its buffer."""

    def __init__(self, kind: str, nodes: list[NodeMetadata], arrays: dict[str, Array]) -> None:
        self._kind = kind
        self._nodes = {node.name: node for node in nodes}
        self._arrays = arrays

    def __getitem__(self, name: str) -> Array:
        try:
            return self._arrays[name].view()
        except KeyError:
            raise KeyError(unknown_name(self._kind, name, self._arrays)) from None

    def __setitem__(self, name: str, data: UserData) -> None:
        buffer = self[name]
        if type(data) is not np.ndarray or data.dtype is not buffer.dtype:
            data = naming.convert_input(data, self._nodes[name])
        if type(data) is not np.ndarray or data.shape != buffer.shape:
            raise InvalidArgumentError(
                f"{self._kind} {name!r} was prepared as {summary(buffer)}, not {summary(data)}"
            )
        buffer[...] = data

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
