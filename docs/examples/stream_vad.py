"""Find speech in a recording with Silero VAD, 32 ms at a time.

    python stream_vad.py silero_vad.onnx recording.wav

The model is in the `silero-vad` wheel. The recording is 16 kHz, 16-bit mono.
"""

import sys
import wave

import numpy as np

from managed_ort import InferenceSession, SessionOptions

RATE, CHUNK, CONTEXT = 16_000, 512, 64


def speech_probabilities(model, chunks):
    first = {
        "input": np.zeros((1, CONTEXT + CHUNK), np.float32),
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": RATE,
    }
    with (
        InferenceSession(model, SessionOptions(intra_op_threads=1)) as session,
        session.prepare(first, carry={"stateN": "state"}) as step,
    ):
        window, speech = step.inputs["input"][0], step.outputs["output"]
        for chunk in chunks:
            window[:CONTEXT] = window[-CONTEXT:]  # the model also hears the end of the last chunk
            window[CONTEXT:] = chunk
            step.run()
            yield speech.item()


def read_chunks(path):
    with wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth(), file.getnchannels()) != (RATE, 2, 1):
            sys.exit(f"{path} is not 16 kHz, 16-bit mono")
        while len(frames := file.readframes(CHUNK)) == 2 * CHUNK:
            yield np.frombuffer(frames, "<i2") / 32768


if __name__ == "__main__":
    model, recording = sys.argv[1:]
    speaking = None
    for index, probability in enumerate(speech_probabilities(model, read_chunks(recording))):
        if speaking != (speaking := probability > 0.5):
            print(f"{index * CHUNK / RATE:.2f} s {'speech' if speaking else 'silence'}")
