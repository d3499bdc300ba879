"""Check managed_ort on a CUDA device, and time it beside the official binding.

It needs onnxruntime-gpu as the installed runtime, onnx, and no network. The checks of DLPack also
need PyTorch or CuPy. The exit code is 1 if anything fails.
"""

import argparse
import concurrent.futures
import contextlib
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import traceback

from benchmarks.cuda import checks, models, races
from benchmarks.harness import in_turns, require_agreement

ROUNDS = 9
# TensorFloat-32, which is CUDA's default, keeps about three digits.
TOLERANCE = 1e-2


def new_process():
    """CUDA's provider serves one binding in a process. A crash also ends only that process."""
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_check(name, folder):
    with new_process() as process:
        return process.submit(checks.run, name, folder).result()


def run_race(name, folder, ours, theirs):
    our_side, their_side = races.RACES[name]
    require_agreement(
        ours.submit(races.answer, our_side, folder).result(),
        theirs.submit(races.answer, their_side, folder).result(),
        TOLERANCE,
    )
    row = in_turns(
        name,
        lambda: ours.submit(races.seconds, our_side, folder).result(),
        lambda: theirs.submit(races.seconds, their_side, folder).result(),
        ROUNDS,
    )
    return f"{row.ours * 1e6:,.0f} µs against {row.theirs * 1e6:,.0f} µs, {row.ratio:.2f}x"


def report(name, function, *arguments):
    """Print one row of the table, and return whether it passed."""
    try:
        print(f"| {name} | {function(name, *arguments)} |", flush=True)
    except Exception:
        print(f"| {name} | FAILED |", flush=True)
        traceback.print_exc()
        return False
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda", description=__doc__)
    everything = [*checks.CHECKS, *races.RACES]
    parser.add_argument("--only", nargs="+", choices=everything, default=everything, metavar="NAME")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    arguments = parser.parse_args()
    if arguments.list:
        print("\n".join(everything))
        return 0

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the official binding would upload it
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    print("| Check or benchmark | Result |\n|---|---|")
    passed = []
    with contextlib.ExitStack() as stack:
        folder = models.Folder(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in checks.CHECKS:
            if name in arguments.only:
                passed.append(report(name, run_check, folder))
        ours = stack.enter_context(new_process())
        theirs = stack.enter_context(new_process())
        for name in races.RACES:
            if name in arguments.only:
                passed.append(report(name, run_race, folder, ours, theirs))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
