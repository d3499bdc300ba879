"""Any order of calls: every live view keeps its values, and nothing is left."""

import contextlib
import ctypes

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    ObjectDisposedError,
    OrtValue,
    OrtValueTensor,
    SessionOptions,
    live_handles,
)
from tests import models
from tests.support import SEEDED, in_subprocess

MODEL = models.neg()
pick = st.integers(0, 1000)


def has(collection):
    return precondition(lambda machine: getattr(machine, collection))


class Ownership(RuleBasedStateMachine):
    """Each entry of `values`, `results`, `views` and `pins` is (object, what it must hold)."""

    def __init__(self):
        super().__init__()
        self.before = live_handles()
        self.values, self.results, self.views, self.pins = [], [], [], []
        self.session = self.open()

    def open(self):
        return InferenceSession(MODEL, SessionOptions(intra_op_threads=1))

    @contextlib.contextmanager
    def using(self, owner):
        """Use fails if, and only if, the owner is closed."""
        closed = owner.closed
        try:
            yield
        except ObjectDisposedError:
            assert closed
        else:
            assert not closed

    @rule(size=st.sampled_from([4, 40_000]), start=pick, native=st.booleans())
    def create(self, size, start, native):
        wanted = np.arange(start, start + size, dtype=np.float32)
        value = OrtValue.empty(size, np.float32) if native else OrtValue.from_numpy(wanted.copy())
        value.numpy()[...] = wanted
        self.values.append((value, wanted))

    @has("values")
    @rule(at=pick, times=st.integers(1, 4))
    def run(self, at, times):
        value, wanted = self.values[at % len(self.values)]
        with self.using(value):
            for _ in range(times):
                self.results.append((self.session.run({"x": value}), -wanted))

    @has("results")
    @rule(at=pick, take=st.booleans())
    def index_or_take(self, at, take):
        results, wanted = self.results[at % len(self.results)]
        with contextlib.suppress(ObjectDisposedError):
            self.values.append((results.take("y") if take else results[0], wanted))

    @has("values")
    @rule(at=pick)
    def lend_or_transfer(self, at):
        value, wanted = self.values[at % len(self.values)]
        with self.using(value), contextlib.suppress(InvalidArgumentError):  # if borrowed
            moved = isinstance(value, OrtValue)
            self.values.append(
                (OrtValueTensor(value, np.float32) if moved else value.value, wanted)
            )

    @has("values")
    @rule(at=pick, how=st.sampled_from([np.asarray, np.from_dlpack, lambda it: it.numpy()]))
    def view(self, at, how):
        value, wanted = self.values[at % len(self.values)]
        with self.using(value):
            self.views.append((how(value), wanted))

    @has("views")
    @rule(at=pick)
    def slice(self, at):
        view, wanted = self.views.pop(at % len(self.views))
        self.views.append((memoryview(np.asarray(view)[::2]), wanted[::2]))

    @has("values")
    @rule(at=pick)
    def pin(self, at):
        value, wanted = self.values[at % len(self.values)]
        with self.using(value):
            if isinstance(value, OrtValue):
                value = OrtValueTensor(OrtValue.from_numpy(value.numpy()), np.float32)
            tensor = value if isinstance(value, OrtValueTensor) else value.as_tensor(np.float32)
            self.pins.append((tensor.pin(3), wanted[3]))

    @rule(
        group=st.sampled_from(["values", "results", "views", "pins"]), at=pick, drop=st.booleans()
    )
    def close_or_drop(self, group, at, drop):
        if entries := getattr(self, group):
            if drop or group == "views":
                del entries[at % len(entries)]
            else:
                entries[at % len(entries)][0].close()

    @rule()
    def reopen(self):
        self.session.close()
        self.session = self.open()

    @invariant()
    def everything_alive_keeps_its_values(self):
        for view, wanted in self.views:
            assert np.array_equal(view, wanted)
        for value, wanted in self.values:
            assert value.closed or np.array_equal(value.numpy(), wanted)
        for results, wanted in self.results:
            assert results.closed or results[0].closed or np.array_equal(results[0], wanted)
        for pin, wanted in self.pins:
            assert pin.closed or ctypes.c_float.from_address(pin.address).value == wanted

    def teardown(self):
        self.session.close()
        self.values = self.results = self.views = self.pins = None
        assert live_handles() == self.before


def explore():
    run_state_machine_as_test(
        Ownership, settings=settings(max_examples=120, stateful_step_count=60, **SEEDED)
    )


@pytest.mark.isolated
@pytest.mark.slow
def test_any_order_of_calls_is_safe():
    in_subprocess(explore, env={"MALLOC_PERTURB_": "165"})  # freed memory is overwritten
