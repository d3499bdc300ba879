"""A record of the real calls to the runtime, and of the memory that each one wrote."""

import contextlib
import ctypes
import functools
import threading
from typing import NamedTuple

from managed_ort._native import api, tensors
from managed_ort._native.pointers import allocator, take_pointers


class RuntimeCall(NamedTuple):
    keeps_gil: bool
    given_outputs: bool  # whether it came with a tensor for every output
    addresses: list[int]  # of the output tensors' data, as the runtime returned them
    inputs: list[int]  # and of the input tensors'
    thread: int


def _address(value):
    is_tensor = value and api.HasValue(value) and api.GetValueType(value) == 1
    return tensors.read(ctypes.c_void_p(value))[2] if is_tensor else None


def _value_of(argument):
    return ctypes.cast(argument, ctypes.c_void_p).value


def _slots(array, size):
    count = int(repr(size).split("(")[1].split(")")[0])  # a prebuilt size_t has no `value`
    return (ctypes.c_void_p * count).from_address(_value_of(array))


def _run(real, arguments, _):
    inputs, outputs = _slots(*arguments[3:5]), _slots(arguments[7], arguments[6])
    given, status = all(outputs), real(*arguments)
    return (
        status,
        given,
        [] if status else list(map(_address, outputs)),
        list(map(_address, inputs)),
    )


def _run_with_binding(real, arguments, bound):
    inputs = list(bound.get(_value_of(arguments[2]), {}).values())
    if status := real(*arguments):
        return status, True, [], inputs
    values = take_pointers(*api.GetBoundOutputValues(arguments[2], allocator()))
    addresses = list(map(_address, values))
    for value in values:
        api.ReleaseValue(value)
    return status, True, addresses, inputs


@contextlib.contextmanager
def recording():
    """Yields a list that gets an `RuntimeCall` for each run of a session opened inside."""
    calls, originals, bound = [], [], {}

    def spy(function, form, observe):
        originals.append((function, form, real := getattr(function, form)))
        setattr(function, form, lambda *arguments: observe(real, arguments))

    def bind(real, arguments):
        binding, name, value = arguments
        bound.setdefault(binding.value, {})[name] = _address(value.value)
        return real(*arguments)

    def run(observe, keeps_gil, real, arguments):
        status, *facts = observe(real, arguments, bound)
        calls.append(RuntimeCall(keeps_gil, *facts, threading.get_ident()))
        return status

    for keeps_gil, form in (False, "bare"), (True, "bare_keeping_gil"):
        spy(api.BindInput, form, bind)
        spy(api.Run, form, functools.partial(run, _run, keeps_gil))
        spy(api.RunWithBinding, form, functools.partial(run, _run_with_binding, keeps_gil))
    try:
        yield calls
    finally:
        for original in originals:
            setattr(*original)
