"""A replay for each of a few choices of LoRA adapters. The others take the general path."""

from operator import call
from weakref import ref

from managed_ort._native.handles import Handle
from managed_ort.execution.control import RunControl
from managed_ort.execution.naming import Names
from managed_ort.execution.replay import Replay, new_replay
from managed_ort.execution.signature import Signature

_MOST = 16
Key = tuple[tuple[int, ...], Names]  # the adapters' serials, and the outputs' names


class AdapterReplays:
    """None gives way to another while its adapters live, since making one costs many runs."""

    def __init__(self) -> None:
        self.known: dict[Key, Replay] = {}
        self._adapters: dict[Key, list[ref[Handle]]] = {}

    def find(self, signature: Signature, control: RunControl) -> Replay | None:
        key = control.serials, signature.output_names
        if signature.replayable and key not in self.known and self._make_room():
            replay = new_replay(signature.with_adapters(control))
            self._adapters[key] = [ref(adapter.handle) for adapter in control.adapters]
            self.known[key] = replay
        found = self.known.get(key)
        return found if found and found.signature.slots == signature.slots else None

    def _make_room(self) -> bool:
        for key, handles in self._adapters.copy().items():
            if not all(map(call, handles)):
                self.known.pop(key, None)
                self._adapters.pop(key, None)
        return len(self.known) < _MOST
