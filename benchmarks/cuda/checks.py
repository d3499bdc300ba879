"""What only a real GPU can show: that results are right, and that libraries wait for each other."""

import concurrent.futures
import contextlib
import importlib
import logging
import threading
from functools import partial

import numpy as np

from benchmarks.cuda import models
from benchmarks.harness import require_agreement
from managed_ort import CudaProvider, InferenceSession, OrtValue, SessionOptions, compat

EXACT = CudaProvider(tf32=False)  # so that the CPU can be the reference
TOLERANCE = 1e-3
STEPS = 12


class LackingError(Exception):
    """A check needs a package that is not installed."""


def open_on_cuda(file, provider=EXACT, *, capture=True):
    # At this level the runtime reports each replay.
    options = SessionOptions(providers=provider, graph_capture=capture, log_level="info")
    return InferenceSession(file, options)


def agree(ours, theirs):
    require_agreement(np.asarray(ours), np.asarray(theirs), TOLERANCE)


@contextlib.contextmanager
def logged(text):
    """Fails unless a message with this text is logged inside."""
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logger = logging.getLogger("managed_ort")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield
    warnings = [record.getMessage() for record in records if record.levelno >= logging.WARNING]
    assert any(text in record.getMessage() for record in records), f"no {text!r}, but {warnings}"


def replayed():
    return logged("Replaying the captured")


def compare_runs(session, cpu, name, seeds=range(STEPS)):
    feeds = [models.feed_for(name, seed) for seed in seeds]
    results = [session.run(feed, "y") for feed in feeds]  # all are kept while the others run
    for feed, result in zip(feeds, results, strict=True):
        agree(result[0], cpu.run(feed, "y")[0])


def replays_match_the_cpu(name, folder):
    file = folder.model(name)
    with replayed(), open_on_cuda(file) as session, InferenceSession(file) as cpu:
        compare_runs(session, cpu, name)


def a_failed_capture_changes_no_result(folder):
    file = folder.model("remainder")
    with logged("not captured"), open_on_cuda(file) as session, InferenceSession(file) as cpu:
        compare_runs(session, cpu, "remainder")


def capture_beside_other_threads(folder):
    file = folder.model("products")
    done = threading.Event()

    def keep_cuda_busy():
        while not done.is_set():
            OrtValue.empty(1 << 20, np.float32, "cuda").close()
            compare_runs(other, cpu, "products", [0])

    with (
        replayed(),
        InferenceSession(file) as cpu,
        open_on_cuda(file) as session,
        open_on_cuda(file, capture=False) as other,
        concurrent.futures.ThreadPoolExecutor(4) as pool,
    ):
        busy = pool.submit(keep_cuda_busy)
        try:
            callers = [pool.submit(compare_runs, session, cpu, "products") for _ in range(3)]
            compare_runs(session, cpu, "products")
            for caller in callers:
                caller.result()
        finally:
            done.set()
        busy.result()


def state_on_the_device_and_trim(folder):
    file = folder.model("products")
    feed = models.feed_for("products", 0)
    initial = {"state_in": feed.pop("state_in")}
    carry = {"state_out": "state_in"}
    for capture in False, True:
        with open_on_cuda(file, capture=capture) as session, InferenceSession(file) as cpu:
            on_device = session.stream(initial, carry=carry, state_on="cuda")
            on_host = cpu.stream(initial, carry=carry)
            for _ in range(STEPS):
                state = on_device.run(feed).take("state_out")
                session.trim()
                agree(state.to("cpu"), on_host.run(feed)["state_out"])


def a_captured_cache_in_place(folder):
    with (
        replayed(),
        open_on_cuda(folder.model("decoder_in_place")) as session,
        InferenceSession(folder.model("decoder")) as cpu,
    ):
        empty = OrtValue.from_numpy(models.empty_cache(in_place=True))
        pasts = {f"past.{name}": empty.to("cuda") for name in models.CACHES}
        carry = {f"present.{name}": f"past.{name}" for name in models.CACHES}
        out = {present: pasts[past] for present, past in carry.items()}
        growing = cpu.stream(dict.fromkeys(pasts, models.empty_cache(in_place=False)), carry=carry)
        for position in range(STEPS):
            y = session.run(pasts | models.decoder_feed(position, in_place=True), out=out)["y"]
            agree(y, growing.run(models.decoder_feed(position, in_place=False))["y"])


def needs(package):
    try:
        return importlib.import_module(package)
    except ImportError:
        raise LackingError(f"needs {package}") from None


def tensors_of_pytorch(folder):
    torch = needs("torch")
    if not torch.cuda.is_available():
        raise LackingError("needs a build of PyTorch with CUDA")
    file = folder.model("products")
    stream = torch.cuda.Stream()
    on_that_stream = CudaProvider(tf32=False, options={"user_compute_stream": stream.cuda_stream})

    def written_late(array):
        source = torch.from_numpy(array).cuda()
        tensor = torch.zeros_like(source)
        torch.cuda._sleep(50_000_000)  # in cycles, during which the copy waits in the stream
        return tensor.copy_(source)

    with InferenceSession(file) as cpu, torch.cuda.stream(stream):
        for provider in EXACT, on_that_stream:
            with open_on_cuda(file, provider) as session:
                share_tensors(session, cpu, written_late, torch.from_dlpack, torch.Tensor.cpu)

        feed = models.feed_for("products", 0)
        x, state, y = map(written_late, [feed["x"], feed["state_in"], np.zeros_like(feed["x"])])
        torch.cuda.synchronize()  # as programs must for the official module
        official = compat.InferenceSession(file, providers=[(EXACT.name, {"use_tf32": "0"})])
        binding = official.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
        binding.bind_input("state_in", "cuda", 0, np.float32, state.shape, state.data_ptr())
        binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
        official.run_with_iobinding(binding)
        agree(y.cpu(), cpu.run(feed)["y"])


def tensors_of_cupy(folder):
    cupy = needs("cupy")
    file = folder.model("products")

    def written_late(array):
        source = cupy.asarray(array)
        tensor = cupy.zeros_like(source)
        cupy.ones(1 << 26).sort()  # during which the copy waits in the stream
        tensor[...] = source
        return tensor

    with InferenceSession(file) as cpu, open_on_cuda(file) as session:
        stream = cupy.cuda.Stream(non_blocking=True)
        with stream:
            share_tensors(session, cpu, written_late, cupy.from_dlpack, cupy.asnumpy)


def share_tensors(session, cpu, written_late, from_dlpack, to_host):
    """Another library's tensors go in and are filled, and it reads a result that stays on CUDA."""
    for seed in range(STEPS):
        feed = models.feed_for("products", seed)
        wanted = cpu.run(feed)
        y = written_late(np.zeros_like(feed["x"]))
        device = OrtValue.from_dlpack(y).device
        inputs = {name: written_late(array) for name, array in feed.items()}
        with session.run(inputs, out={"y": y, "state_out": device}) as results:
            state = from_dlpack(results["state_out"])
        agree(to_host(y), wanted["y"])
        agree(to_host(state), wanted["state_out"])


CHECKS = {
    **{
        f"replays_of_{name}": partial(replays_match_the_cpu, name)
        for name in ("products", "minilm", "resnet50")
    },
    **{
        check.__name__: check
        for check in (
            a_failed_capture_changes_no_result,
            capture_beside_other_threads,
            state_on_the_device_and_trim,
            a_captured_cache_in_place,
            tensors_of_pytorch,
            tensors_of_cupy,
        )
    },
}


def run(name, folder):
    try:
        CHECKS[name](folder)
    except LackingError as error:
        return f"skipped: {error}"
    return "passed"
