"""Eight threads of good runs, bad inputs, timeouts, cancellation and closing.

The tests run a short one. The long one is `python -m tests.soak`; see CONTRIBUTING.md.
"""

import argparse
import concurrent.futures
import contextlib
import random
import threading

import numpy as np
import pytest

import managed_ort as mo
from tests import models
from tests.support import memory_in_use, nothing_left

THREADS = 8
MODELS = {"neg": models.neg(), "counter": models.counter(), "classifier": models.classifier()}


def open_session(name):
    return mo.InferenceSession(MODELS[name], mo.SessionOptions(intra_op_threads=2))


def one_run(chance, sessions, kept):
    luck, number = chance.random(), chance.randrange(100)
    if luck < 0.002:
        with pytest.raises(mo.RunTimeoutError):
            sessions["counter"].run(models.FOREVER, timeout=chance.random() / 1000)
    elif luck < 0.004:
        token = mo.CancellationToken()
        threading.Timer(chance.random() / 1000, token.cancel).start()
        with pytest.raises(mo.RunCancelledError):
            sessions["counter"].run(models.FOREVER, options=mo.RunOptions(cancellation=token))
    elif luck < 0.05:
        with pytest.raises(mo.InvalidArgumentError):
            sessions["neg"].run(chance.choice([{}, {"x": [[1]]}, {"x": np.ones(1)}, {"x": "a"}]))
    elif luck < 0.15:
        assert sessions["counter"].run({"steps": number}, timeout=600)[0].numpy() == number
    elif luck < 0.25:
        labels, rows = sessions["classifier"].run({"x": [[number, 1, 2, 3]] * 2})
        assert [max(row, key=row.get) for row in rows.to_python()] == labels.numpy().tolist()
    else:
        size = chance.choices([4, chance.randrange(1, 99), 70_000], [80, 19, 1])[0]
        with sessions["neg"].run({"x": np.full(size, number, np.float32)}) as results:
            kept.append((results[0].numpy(), -number))
        view, wanted = kept.pop(chance.randrange(len(kept))) if len(kept) > 3 else kept[-1]
        assert view[0] == view[-1] == wanted


def work(seed, sessions, runs, cycles):
    chance, kept, done = random.Random(seed), [], 0
    while done < runs:
        with contextlib.suppress(mo.ObjectDisposedError):  # another thread closed it just then
            one_run(chance, sessions, kept)
            done += 1
            if done % (runs // cycles) == 0:
                name = chance.choice(list(MODELS))
                fresh = open_session(name)
                old, sessions[name] = sessions[name], fresh
                old.close()


def phase(seed, runs, cycles):
    with nothing_left(), concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        sessions = {name: open_session(name) for name in MODELS}
        shares = (sessions, runs // THREADS, cycles // THREADS)
        for worker in [pool.submit(work, seed + n, *shares) for n in range(THREADS)]:
            worker.result()
        for session in sessions.values():
            session.close()
    return memory_in_use()


def soak(runs, cycles, seed=0):
    warm = phase(seed, runs // 10, cycles // 10)
    growth = (phase(seed + THREADS, runs, cycles) - warm) / 1e6
    print(f"{runs:,} runs, {cycles:,} open-close cycles, {growth:.1f} MB of growth")
    assert growth < 10, growth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in ("--runs", 1_000_000), ("--cycles", 5000), ("--seed", 0):
        parser.add_argument(flag, type=int, default=default)
    soak(**vars(parser.parse_args()))
