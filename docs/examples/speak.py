"""Speak a sentence with piper-tts, a package that was written for the official binding.

    pip install piper-tts
    python speak.py en_US-ljspeech-medium.onnx "Good morning." speech.wav

The voice and its `.onnx.json` are in rhasspy/piper-voices on Hugging Face.
With `--official` at the end, it runs on the official binding, for comparison.
"""

import sys
import time
import wave

from managed_ort import SessionOptions, compat

if "--official" not in sys.argv:
    compat.install(SessionOptions(cache_dir="model-cache"))

from piper import PiperVoice  # which imports onnxruntime

model, text, recording = sys.argv[1:4]
started = time.perf_counter()
voice = PiperVoice.load(model)
opened = time.perf_counter()
with wave.open(recording, "wb") as file:
    voice.synthesize_wav(text, file)
print(f"opened in {opened - started:.2f} s, spoke in {time.perf_counter() - opened:.2f} s")
