"""Listen to many live calls at once with Silero VAD. Their chunks share batches.

    python live_streams.py silero_vad.onnx 500 10

That is 500 callers for 10 seconds. The model is in the `silero-vad` wheel. Put a socket in the
place of `microphone`.
"""

import asyncio
import sys

import numpy as np

from managed_ort import InferenceSession, SessionOptions

RATE, CHUNK, CONTEXT = 16_000, 512, 64


async def microphone(caller, seconds):
    """Faint noise, at the pace of a real line."""
    random = np.random.default_rng(caller)
    for _ in range(int(seconds * RATE / CHUNK)):
        await asyncio.sleep(CHUNK / RATE)
        yield random.standard_normal(CHUNK, np.float32) / 1000


async def listen(batcher, chunks):
    """Whether each chunk of one call has speech."""
    initial = {"state": np.zeros((2, 1, 128), np.float32), "sr": RATE}
    window, speech = np.zeros((1, CONTEXT + CHUNK), np.float32), []
    with batcher.stream(initial, carry={"stateN": "state"}) as stream:
        async for chunk in chunks:
            window[0] = np.concatenate([window[0, -CONTEXT:], chunk])
            results = await stream.run_async({"input": window}, timeout=5)
            speech.append(results["output"].numpy().item() > 0.5)
    return speech


async def main(model, callers, seconds):
    # With one thread in the session, the batcher runs a batch on each core.
    with (
        InferenceSession(model, SessionOptions(intra_op_threads=1)) as session,
        session.batcher() as batcher,
    ):
        calls = [listen(batcher, microphone(caller, seconds)) for caller in range(callers)]
        speech = np.array(await asyncio.gather(*calls))
    print(f"{callers} callers, {speech.size} chunks, {speech.sum()} with speech")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
