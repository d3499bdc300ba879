"""Find speech in live audio with Silero VAD, 32 ms at a time.

    python stream_vad.py silero_vad.onnx recording.wav
    some-recorder | python stream_vad.py silero_vad.onnx -

The model is in the `silero-vad` wheel. The audio is 16 kHz, 16-bit mono. With `-`, it is read from
standard input as raw little-endian samples.
"""

import sys
import wave

import numpy as np

from managed_ort import InferenceSession, SessionOptions

RATE = 16_000
CHUNK = 512
CONTEXT = 64  # the model also hears this much of the previous chunk


def speech_probabilities(model, chunks):
    options = SessionOptions(intra_op_threads=1, input_shapes={"input": (None, CONTEXT + CHUNK)})
    first = {
        "input": np.zeros((1, CONTEXT + CHUNK), np.float32),
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": RATE,
    }
    with (
        InferenceSession(model, options) as session,
        session.prepare(first, carry={"stateN": "state"}) as step,
    ):
        window = step.inputs["input"][0]
        for chunk in chunks:
            window[:CONTEXT] = window[-CONTEXT:]
            window[CONTEXT:] = chunk
            step.run()
            yield step.outputs["output"].item()


def chunks_of(read_bytes):
    while len(samples := read_bytes()) == 2 * CHUNK:
        yield np.frombuffer(samples, "<i2") / 32768


def read_chunks(path):
    if path == "-":
        yield from chunks_of(lambda: sys.stdin.buffer.read(2 * CHUNK))
        return
    with wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth(), file.getnchannels()) != (RATE, 2, 1):
            sys.exit(f"{path} is not 16 kHz, 16-bit mono")
        yield from chunks_of(lambda: file.readframes(CHUNK))


if __name__ == "__main__":
    model, recording = sys.argv[1:]
    previous = None
    for index, probability in enumerate(speech_probabilities(model, read_chunks(recording))):
        heard = "speech" if probability > 0.5 else "silence"
        if heard != previous:
            print(f"{index * CHUNK / RATE:.2f} s {heard}", flush=True)
        previous = heard
