"""Many callers. Each sends its next request as soon as it has the answer to the last."""

import asyncio
import contextlib
import functools
import os
import statistics
import time

import batched
import numpy as np

import managed_ort
from benchmarks.harness import Row, in_turns, race, require_agreement
from benchmarks.workloads import both, mlp, noise
from docs.examples import many_users
from tests import real_models

TEXT_PADDING = {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0}


@contextlib.contextmanager
def one_core():
    """Threads that start later inherit this, so it covers the workers of both sides."""
    allowed = os.sched_getaffinity(0)

    def allow(cores):
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    allow({min(allowed)})
    try:
        yield
    finally:
        allow(allowed)


class Mlp:
    name, callers, turns, pad = "an MLP of 1M parameters, 64 callers", 64, 64, None

    def __init__(self):
        self.model = mlp((256, 1024, 768, 10))[0]
        self.feeds = [{"x": row[None]} for row in noise(256, 256)]

    def ours(self, runner):
        return lambda feed: runner.run_async(feed)

    def theirs(self, run):
        return run

    def merged(self, session, feeds):
        (y,) = session.run(None, {"x": np.concatenate([feed["x"] for feed in feeds])})
        return [(y[at : at + 1],) for at in range(len(feeds))]


class MiniLM(Mlp):
    name, callers, turns, pad = "MiniLM, 32 callers, 5 to 16 tokens", 32, 6, TEXT_PADDING

    def __init__(self):
        self.model = real_models.minilm()
        self.feeds = text_feeds(np.random.default_rng(0).integers(5, 17, 256))

    def merged(self, session, feeds):
        return [(each,) for each in padded_run(session, feeds)]


class Silero:
    name, callers, turns, pad = "Silero VAD, 64 streams", 64, 32, None

    def __init__(self):
        self.model, first = real_models.silero(), real_models.silero_feed()
        self.initial = {"state": first["state"], "sr": first["sr"]}
        self.feeds = [{"input": chunk} for chunk in real_models.audio_chunks(256)]

    def ours(self, runner):
        return runner.stream(self.initial, carry={"stateN": "state"}).run_async

    def theirs(self, run):
        state = dict(self.initial)

        async def step(feed):
            results = await run(feed | state)
            state["state"] = results[1]
            return results

        return step

    def merged(self, session, feeds):
        speech, state = session.run(
            None,
            {
                "input": np.concatenate([feed["input"] for feed in feeds]),
                "state": np.concatenate([feed["state"] for feed in feeds], axis=1),
                "sr": feeds[0]["sr"],
            },
        )
        return [(speech[at : at + 1], state[:, at : at + 1]) for at in range(len(feeds))]


def text_feeds(lengths):
    random = np.random.default_rng(0)
    texts = [random.integers(1000, 20000, (1, length)) for length in lengths]
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in texts
    ]


def padded_run(session, feeds):
    lengths = [feed["input_ids"].shape[1] for feed in feeds]
    batch = {name: np.zeros((len(feeds), max(lengths)), np.int64) for name in TEXT_PADDING}
    for at, feed in enumerate(feeds):
        for name, array in feed.items():
            batch[name][at, : lengths[at]] = array[0]
    (hidden,) = session.run(None, batch)
    return [hidden[at : at + 1, :length] for at, length in enumerate(lengths)]


async def crowd(work, new_caller, read):
    """The seconds for each request, the 99th percentile of latency, and each last answer."""
    latencies, clock = [], time.perf_counter

    async def caller(number):
        call = new_caller()
        for turn in range(work.turns):
            feed, started = work.feeds[(number * 7 + turn) % len(work.feeds)], clock()
            answer = read((await call(feed))[0])
            latencies.append(clock() - started)
        return answer

    began = clock()
    answers = await asyncio.gather(*map(caller, range(work.callers)))
    return (clock() - began) / len(latencies), np.percentile(latencies, 99), answers


def compare(name, loop, work, runner, run, rounds=15, agree=require_agreement):
    sides = (
        lambda: loop.run(crowd(work, lambda: work.ours(runner), lambda output: output.numpy())),
        lambda: loop.run(crowd(work, lambda: work.theirs(run), lambda output: output)),
    )
    for _ in range(2):
        agree(*(side()[2] for side in sides))
    samples = []
    for turn in range(rounds):
        step = 1 if turn % 2 else -1
        samples.append([side()[:2] for side in sides[::step]][::step])
    for at, what in enumerate(("a request", "p99 latency")):
        pairs = [(ours[at], theirs[at]) for ours, theirs in samples]
        medians = map(statistics.median, zip(*pairs, strict=True))
        yield Row(f"{name}: {what}", *medians, statistics.median(b / a for a, b in pairs))


async def run_inline(session, feed):
    await asyncio.sleep(0)  # or the first caller would finish before the second began
    return session.run(None, feed)


def batching_on_one_core():
    for work in Silero(), Mlp(), MiniLM():
        with (
            one_core(),
            both(work.model, 1) as (ours, theirs),
            ours.batcher(max_batch=work.callers, pad=work.pad) as batcher,
            asyncio.Runner() as loop,
        ):
            inline = functools.partial(run_inline, theirs)
            yield from compare(f"Batcher on one core, {work.name}", loop, work, batcher, inline)


def batching_on_all_cores():
    """Each side has one intra-op thread, and uses the cores by running requests side by side."""
    for work in Silero(), Mlp(), MiniLM():
        with (
            both(work.model, 1) as (ours, theirs),
            both(work.model) as (_, threaded),
            ours.batcher(pad=work.pad) as batcher,
            asyncio.Runner() as loop,
        ):
            # `batched` runs one batch at a time, so its session gets every core.
            merging = batched.aio.AsyncBatchProcessor(functools.partial(work.merged, threaded))
            for rival, run in (
                ("to_thread", functools.partial(asyncio.to_thread, theirs.run, None)),
                ("batched", merging),
            ):
                name = f"Batcher against {rival}, {work.name}"
                yield from compare(name, loop, work, batcher, run)


def lone_caller():
    """Here the other side is this package's own `run_async`."""
    for name, model, feed in (
        ("a small MLP", *mlp()),
        ("Silero VAD", real_models.silero(), real_models.silero_feed()),
        ("MiniLM", real_models.minilm(), real_models.minilm_feed(8)),
    ):
        with both(model, 1) as (ours, _), ours.batcher() as batcher, asyncio.Runner() as loop:

            async def calls(runner, feed=feed, turns=10 if name == "MiniLM" else 200):
                for _ in range(turns):
                    answer = (await runner.run_async(feed))[0].numpy()
                return answer

            sides = [lambda runner=runner: loop.run(calls(runner)) for runner in (batcher, ours)]
            per = 10 if name == "MiniLM" else 200
            yield race(f"Batcher against run_async, a lone caller, {name}", *sides, per=per)


def paragraphs():
    """Their lengths are log-normal, as those of prose are: a median of 55 tokens, cut at 256."""
    lengths = np.random.default_rng(0).lognormal(4, 0.8, 256).clip(8, 256).astype(int)
    feeds = text_feeds(lengths)
    with (
        one_core(),
        both(real_models.minilm(), 1) as (ours, theirs),
        ours.batcher(pad=TEXT_PADDING) as batcher,
    ):

        def mapped():
            return [results[0].numpy() for results in batcher.map(feeds)]

        def in_batches():
            batches = (feeds[at : at + 32] for at in range(0, len(feeds), 32))
            return [each for batch in batches for each in padded_run(theirs, batch)]

        for rival, side in (
            ("padded batches of 32", in_batches),
            ("one at a time", lambda: [theirs.run(None, feed)[0] for feed in feeds]),
        ):
            name = f"Batcher.map against {rival}, MiniLM on paragraphs"
            yield race(name, mapped, side, rounds=3, warm_up=1, per=len(feeds))


def require_similarity(ours, theirs):
    """Dynamic quantisation takes one scale from a whole batch, which moves each answer a little."""
    for got, wanted in zip(ours, theirs, strict=True):
        assert np.vdot(got, wanted) > 0.9 * np.linalg.norm(got) * np.linalg.norm(wanted)


def quantised():
    work = MiniLM()
    with (
        one_core(),
        both(real_models.minilm("onnx/model_quantized.onnx"), 1) as (ours, theirs),
        ours.batcher(pad=work.pad, assume_independent=True) as batcher,
        asyncio.Runner() as loop,
    ):
        name = f"Batcher with assume_independent on one core, quantised {work.name}"
        inline = functools.partial(run_inline, theirs)
        yield from compare(name, loop, work, batcher, inline, agree=require_similarity)


def generate_officially(session, prompt, count):
    names = [each.name for each in session.get_inputs() if each.name.startswith("past_key_values")]
    caches = dict.fromkeys(names, np.zeros((1, 12, 0, 64), np.float32))
    tokens = list(prompt)
    seen = 0
    for _ in range(count):
        feed = {
            "input_ids": np.array([tokens[seen:]]),
            "position_ids": np.arange(seen, len(tokens))[None],
            "attention_mask": np.ones((1, len(tokens)), np.int64),
        }
        logits, *presents = session.run(None, feed | caches)
        caches = dict(zip(names, presents, strict=True))
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def decoder_users():
    random = np.random.default_rng(0)
    prompts = [random.integers(100, 20000, length).tolist() for length in range(5, 45, 5)]
    count = 32
    with (
        one_core(),
        both(real_models.distilgpt2(), 1) as (ours, theirs),
        many_users.open_batcher(ours) as batcher,
        asyncio.Runner() as loop,
    ):

        async def together():
            users = [many_users.generate(ours, batcher, prompt, count) for prompt in prompts]
            return await asyncio.gather(*users)

        yield race(
            "Batcher on one core, distilgpt2, 8 users with 5 to 40 tokens of prompt: a token",
            lambda: loop.run(together()),
            lambda: [generate_officially(theirs, prompt, count) for prompt in prompts],
            rounds=3,
            warm_up=1,
            per=count * len(prompts),
        )


async def flood(batcher, feeds, rate, timeout, seconds):
    """Send requests at a fixed rate, and return the seconds for each answer that came in time."""
    clock = time.perf_counter
    in_time = 0

    async def request(feed, due):
        nonlocal in_time
        with contextlib.suppress(managed_ort.RunTimeoutError):
            await batcher.run_async(feed, timeout=max(due - clock(), 0))
            in_time += clock() <= due

    began = clock()
    async with asyncio.TaskGroup() as group:
        for number in range(round(rate * seconds)):
            arrival = began + number / rate
            if arrival > clock():
                await asyncio.sleep(arrival - clock())
            group.create_task(request(feeds[number % len(feeds)], arrival + timeout))
    return (clock() - began) / max(in_time, 1)


def overload():
    """The other side is the same batcher at its capacity, with 64 callers and no timeout."""
    work = MiniLM()
    work.callers = 64
    with (
        one_core(),
        both(work.model, 1) as (ours, _),
        ours.batcher(pad=work.pad) as batcher,
        asyncio.Runner() as loop,
    ):

        def at_capacity():
            return loop.run(crowd(work, lambda: batcher.run_async, lambda output: None))[0]

        seconds = min(at_capacity() for _ in range(3))
        for batches, words in (2, "two full batches"), (1, "one full batch"):
            timeout = batches * 32 * seconds
            yield in_turns(
                f"Batcher at five times its capacity, MiniLM, a timeout of {words}: an answer",
                lambda timeout=timeout: loop.run(
                    flood(batcher, work.feeds, 5 / seconds, timeout, 2)
                ),
                at_capacity,
                rounds=5,
            )


def large_requests():
    """The other side is this package's own `run_async`. Memory is the peak of the arena."""
    feeds = [real_models.pp_ocr_feed(320, 320)] * 48
    model = real_models.pp_ocr("detection")
    options = managed_ort.SessionOptions(intra_op_threads=1)
    with (
        managed_ort.InferenceSession(model, options) as batched_session,
        managed_ort.InferenceSession(model, options) as session,
        batched_session.batcher() as batcher,
        asyncio.Runner() as loop,
    ):

        async def detect(runner):
            answers = await asyncio.gather(*map(runner.run_async, feeds))
            return [results[0].numpy() for results in answers]

        name = "Batcher against run_async, PP-OCR's detector, 48 pictures of 320 x 320"
        sides = [lambda runner=runner: loop.run(detect(runner)) for runner in (batcher, session)]
        yield race(f"{name}: a picture", *sides, rounds=7, warm_up=1, per=len(feeds))
        ours, theirs = (each.memory_usage().peak for each in (batched_session, session))
        yield Row(f"{name}: peak memory", ours, theirs, theirs / ours, "B")


GROUPS = [
    batching_on_one_core,
    quantised,
    decoder_users,
    batching_on_all_cores,
    lone_caller,
    paragraphs,
    overload,
    large_requests,
]
