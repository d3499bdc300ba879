"""What the tests of devices share. The stand-in for CUDA can compute only matrix products."""

import contextlib
import logging

import numpy as np

from tests import models

X, W, V = np.random.default_rng(0).standard_normal((3, 8, 8), np.float32) / 2

# y = x @ W @ V. The product in between lies in the session's arena.
CHAIN = models.build(
    [
        models.node("MatMul", ["x", "w"], ["between"]),
        models.node("MatMul", ["between", "v"], ["y"]),
    ],
    [models.tensor("x", shape=["rows", 8])],
    [models.tensor("y", shape=["rows", 8])],
    {"w": W, "v": V},
)

# state_out = state_in @ W, and y = x @ state_out.
RECURRENT = models.build(
    [
        models.node("MatMul", ["state_in", "w"], ["state_out"]),
        models.node("MatMul", ["x", "state_out"], ["y"]),
    ],
    [models.tensor("x", shape=["rows", 8]), models.tensor("state_in", shape=[8, 8])],
    [models.tensor("y", shape=["rows", 8]), models.tensor("state_out", shape=[8, 8])],
    {"w": W},
)


def close_to(got, wanted):
    """`got` is an array, or a value on any device."""
    got = getattr(got, "value", got)
    got = got if isinstance(got, np.ndarray) else got.to("cpu").numpy()
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


@contextlib.contextmanager
def logged(text):
    """Yields a list that gets each message of the package's log that has this text."""
    messages = []
    handler = logging.Handler()
    handler.addFilter(lambda record: text in record.getMessage())
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("managed_ort")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
