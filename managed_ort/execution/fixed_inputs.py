"""The inputs whose values `SessionOptions.fixed_inputs` has built into the model."""

from numpy import ndarray

from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError
from managed_ort.execution import naming
from managed_ort.loading.native_session import NativeSession
from managed_ort.values.kinds import device_memory


def without_fixed_inputs(session: NativeSession, feed: dict[str, UserData]) -> dict[str, UserData]:
    """Leave the fixed inputs out of a feed, after checking that each has its promised value."""
    for name, promised in session.fixed_inputs.items():
        if name in feed:
            feed = feed.copy()
            _require_promised(session, name, feed.pop(name), promised)
    return feed


def _require_promised(session: NativeSession, name: str, data: UserData, promised: Array) -> None:
    if type(data) is not ndarray or data.dtype is not promised.dtype:
        data = naming.convert_input(data, session.description.fixed_inputs[name])
        data = device_memory.copy_to(data, None)
    if data.shape != promised.shape or data.tobytes() != promised.tobytes():
        raise InvalidArgumentError(
            f"input {name!r} is {_shown(data)}, but fixed_inputs promised {_shown(promised)}"
        )


def _shown(array: Array) -> str:
    return str(array.tolist()) if array.size <= 8 else f"a tensor of shape {array.shape}"
