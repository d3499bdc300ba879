"""The eight ownership rules."""

import copy
import ctypes
import gc
import pickle
import weakref
from unittest.mock import ANY

import attrs
import numpy as np
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidTypeError,
    NamedOnnxValue,
    NativeOrtValueCollectionOwner,
    ObjectDisposedError,
    OrtValue,
    OrtValueTensor,
    TensorElementType,
    live_handles,
)
from tests import models
from tests.models import floats
from tests.support import WARM, address, isolated, nothing_left

LARGE = np.arange(2_000_000, dtype=np.float32)


def value():
    return OrtValue.from_numpy(floats(1, 2, 3))


def tensor():
    return OrtValueTensor(value(), np.float32)


def from_session(make):
    with InferenceSession(models.neg()) as session:
        return make(session)


# How to make each owner, and one way to use it.
OWNERS = {
    "session": (lambda: InferenceSession(models.neg()), lambda it: it.run({"x": [1]})),
    "value": (value, lambda it: it.shape),
    "tensor": (tensor, lambda it: it.span()),
    "pin": (lambda: tensor().pin(), lambda it: it.address),
    "collection": (
        lambda: NativeOrtValueCollectionOwner(OrtValue.sequence([value()])),
        lambda it: it.value,
    ),
    "results": (lambda: from_session(lambda s: s.run({"x": LARGE})), lambda it: it[0]),
    "named": (lambda: from_session(lambda s: s.run({"x": LARGE})[0]), lambda it: it.numpy()),
    "prepared": (lambda: from_session(lambda s: s.prepare({"x": [1]})), lambda it: it.run()),
    "binding": (
        lambda: from_session(lambda s: s.create_io_binding()),
        lambda it: it.clear_inputs(),
    ),
}


@pytest.fixture(autouse=True)
def without_the_collector(no_leak):
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kind", OWNERS)
def test_closing_ends_access_and_releases_at_once(kind):
    make, use = OWNERS[kind]
    with nothing_left():
        before = live_handles()
        with make() as owner:
            use(owner)
            assert not owner.closed
            assert live_handles() != before
    owner.close()
    assert owner.closed
    assert repr(owner)
    for attempt in use, lambda it: it.__enter__():
        with pytest.raises(ObjectDisposedError, match="was closed"):
            attempt(owner)


@pytest.mark.parametrize("kind", OWNERS)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_owners_refuse_copy_and_pickle(kind, duplicate):
    with OWNERS[kind][0]() as owner, pytest.raises(InvalidTypeError, match=r"pickle"):
        duplicate(owner)


@pytest.mark.parametrize("kind", sorted(OWNERS.keys() - {"session"}))
def test_forgetting_is_safe_and_silent(kind):
    with nothing_left():
        OWNERS[kind][0]()


def test_a_forgotten_session_warns_and_is_released():
    with nothing_left():
        with pytest.warns(ResourceWarning, match="unclosed <InferenceSession") as caught:
            InferenceSession(models.neg())
        caught.clear()


def test_the_leak_check_can_fail():
    with pytest.raises(AssertionError), nothing_left():
        leaked = value()
    leaked.close()


@pytest.mark.parametrize(
    "use",
    [
        lambda it: it.numpy(),
        lambda it: it.numpy()[1:],
        lambda it: it.span(),
        lambda it: it.pin(1),
        lambda it: it.__dlpack__(),
        np.from_dlpack,
        np.asarray,
    ],
)
def test_memory_stays_until_its_last_user_lets_go(use):
    with nothing_left():
        with OrtValueTensor(OrtValue.empty(3, np.float32), np.float32) as owner:
            user = use(owner)
        assert live_handles()["value"] == 1
        del user


def test_memory_is_shared_in_both_directions(runtime_calls, open_model):
    array = floats(1, 2, 3)
    with OrtValueTensor(OrtValue.from_numpy(array), np.float32) as shared, shared.pin(2) as pin:
        assert address(shared.numpy()) == address(np.asarray(shared.span())) == address(array)
        assert pin.address == address(array) + 8
        ctypes.c_float.from_address(pin.address).value = 9
        assert array.tolist() == [1, 2, 9]
    session = open_model(models.neg())
    for x in [array] * WARM + [LARGE]:
        with session.run({"x": x}) as results, results[0].as_tensor(np.float32).pin() as pin:
            assert address(results[0].numpy()) == address(results[0].value.numpy()) == pin.address
            assert runtime_calls[-1][2:4] == ([pin.address], [address(x) if x is LARGE else ANY])
    out = np.empty_like(array)
    assert address(session.run({"x": array}, out={"y": out})[0].numpy()) == address(out)


def test_a_tensor_describes_itself():
    owner = OrtValueTensor(OrtValue.empty([2, 3], np.int16), np.int16)
    facts = owner.shape, owner.rank, owner.size, owner.element_type, owner.element_width
    assert facts == ((2, 3), 2, 6, TensorElementType.INT16, 2)
    assert (owner.span().shape, owner.span().format) == ((6,), "h")
    for index in -1, 6:
        with pytest.raises(IndexError):
            owner.pin(index)


@pytest.mark.parametrize(
    ("make", "take"),
    [
        (value, lambda source: OrtValueTensor(source, np.float32)),
        (value, lambda source: OrtValue.sequence([source])),
        (lambda: OrtValue.map({1: 2.0}), NativeOrtValueCollectionOwner),
    ],
)
def test_transfer_leaves_the_source_moved(make, take):
    with nothing_left(), take(source := make()) as owner:
        assert source.closed
        with pytest.raises(ObjectDisposedError, match="moved"):
            source.to_python()
        source.close()
        assert getattr(owner, "value", owner).to_python() is not None


@pytest.mark.parametrize(
    "take",
    [
        lambda source: OrtValueTensor(source, np.float64),
        lambda source: OrtValue.sequence([source, OrtValue.empty(1, np.int64)]),
        lambda source: OrtValue.sequence([source, floats(1)]),
        NativeOrtValueCollectionOwner,
    ],
)
def test_a_failed_transfer_leaves_the_caller_the_owner(take):
    source = value()
    with pytest.raises(InvalidTypeError):
        take(source)
    assert source.numpy().tolist() == [1, 2, 3]


def test_value_lends():
    owner = tensor()
    owner.value.close()
    borrowed = owner.value
    with pytest.raises(InvalidArgumentError, match="borrowed"):
        OrtValueTensor(borrowed, np.float32)
    assert borrowed.numpy().tolist() == [1, 2, 3]
    owner.close()
    assert borrowed.closed
    assert live_handles()["value"] == 0
    with pytest.raises(ObjectDisposedError):
        borrowed.numpy()


def test_take_moves_one_result_out(open_model):
    with open_model(models.sum_and_difference()).run({"a": [3], "b": [1]}) as results:
        taken, other = results.take("sum"), results["difference"]
        with pytest.raises(ObjectDisposedError, match="moved"):
            results.take("sum")
    assert other.closed
    assert OrtValueTensor(taken, np.float32).numpy() == 4


def test_a_collection_closes_its_children_last_to_first(caplog):
    order = []

    @attrs.frozen
    class Child:
        name: str

        def close(self):
            order.append((self.name, owner.closed))
            raise OSError(self.name)

    owner = NativeOrtValueCollectionOwner(OrtValue.map({"a": 1}), map(Child, "abc"))
    owner.close()
    owner.close()
    assert order == [("c", False), ("b", False), ("a", False)]
    assert owner.closed
    assert len(caplog.records) == 3


def test_results_release_their_children_last_to_first(open_model):
    order, out = [], {"sum": floats(0), "difference": floats(0)}
    for name in out:
        weakref.finalize(out[name], order.append, name)
    results = open_model(models.sum_and_difference()).run({"a": [3], "b": [1]}, out=out)
    out.clear()
    results.close()
    assert order == ["difference", "sum"]


def test_sequence_elements_end_with_their_result(open_model):
    with open_model(models.classifier()).run({"x": np.ones((5, 4), np.float32)}) as results:
        rows = results["probabilities"].as_sequence()
        assert live_handles()["value"] == 2  # the labels and the sequence; no row is read yet
        row = rows[-1]
        assert (len(rows), row.name, list(row.as_map())) == (5, "probabilities[4]", [0, 1, 2])
    assert row.closed
    assert live_handles()["value"] == 0


def test_a_named_value_is_frozen_and_owns_nothing(open_model):
    named = NamedOnnxValue("x", value())
    assert open_model(models.neg()).run([named])[0].numpy().tolist() == [-1, -2, -3]
    assert not named.value.closed
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        named.name = "y"


def test_a_stored_error_does_not_keep_the_session():
    session = InferenceSession(models.neg())
    with pytest.raises(InvalidArgumentError) as stored:
        session.run({"x": np.ones((2, 2), np.float32)})
    session.close()
    assert (stored.value.code, live_handles()["session"]) == (2, 0)


@isolated
def test_a_finaliser_in_a_cycle_can_still_use_what_it_holds():
    seen = []

    class Application:
        def __init__(self, session):
            self.results, self.step = session.run({"x": LARGE}), session.prepare({"x": [2]})
            self.cycle = self

        def __del__(self):
            self.step.run()
            seen.append((self.results[0].numpy()[-1], self.step.outputs["y"][0]))

    with nothing_left():
        from_session(Application)
        gc.collect()
    assert seen == [(-LARGE[-1], -2)]
