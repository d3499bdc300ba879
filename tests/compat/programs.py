"""Other people's packages, run unedited on the official binding and on compat.

`python -m tests.compat.programs [NAME ...]` fetches and compares them all, or those named. Each
gets local model files, and downloads nothing itself.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests import real_models

TEXTS = ["A small cat sleeps.", "Tax law in 1990 was a maze of rules, and few got through it."]


def sound(seconds, rate=16_000):
    """A hum with a moving pitch, in bursts, over a little noise."""
    t = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(5 * t)) / rate
    hum = sum(np.sin(k * phase) / k for k in range(1, 20)) * (np.sin(4 * t) > 0)
    return (0.2 * hum + np.random.default_rng(0).normal(0, 0.01, len(t))).astype(np.float32)


# Each imports its package, and gives a function that opens the model and returns the work to do.


def onnx_asr():
    import onnxruntime
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor
    from onnx_asr.preprocessors.resampler import Resampler

    audio, lengths = sound(2, 48_000)[None], np.array([96_000])

    def load():
        options = {"providers": onnxruntime.get_available_providers()}  # as its loader does
        resample = Resampler(16_000, options)
        steps = [OnnxPreprocessor(name, options) for name in ("nemo128", "whisper80", "kaldi")]
        return lambda: [part for step in steps for part in step(*resample(audio, lengths, 48_000))]

    return load


def piper(model, _config):
    from piper import PiperVoice, SynthesisConfig

    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def load():
        voice = PiperVoice.load(model)
        return lambda: [chunk.audio_float_array for chunk in voice.synthesize(TEXTS[0], steady)]

    return load


def fastembed(model, *_):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, ModelSource(hf="local"), 384)
    folder = Path(model).parent.parent

    def load():
        embedder = TextEmbedding("minilm", cache_dir=str(folder), specific_model_path=str(folder))
        return lambda: list(embedder.embed(TEXTS * 4))

    return load


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.from_numpy(sound(3))

    def load():
        model = load_silero_vad(onnx=True)
        return lambda: [
            model.audio_forward(audio, 16_000).numpy(),
            repr(get_speech_timestamps(audio, model, threshold=0.05)),
        ]

    return load


def faster_whisper():
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    audio = sound(32)

    def load():
        model = get_vad_model()
        return lambda: [
            model(audio),
            repr(get_speech_timestamps(audio, VadOptions(threshold=0.05))),
        ]

    return load


def openwakeword():
    from openwakeword import Model

    audio = (sound(2) * 2**15).astype(np.int16)

    def load():
        np.random.seed(0)  # it fills its buffers with noise
        model = Model(vad_threshold=0.01)

        def listen():
            scores = [[*model.predict(frame).values()] for frame in audio.reshape(-1, 1280)]
            return [np.array(scores, float), model.preprocessor.get_features()]

        return listen

    return load


def rapidocr():
    from rapidocr_onnxruntime import RapidOCR

    page = real_models.page_of_text()

    def load():
        # The benchmarks set the variable. RapidOCR's own default is -1.
        read = RapidOCR(intra_op_num_threads=int(os.environ.get("RAPIDOCR_THREADS", -1)))

        def work():
            boxes, texts, scores = zip(*read(page)[0], strict=True)
            return [repr(boxes), texts, np.array(scores)]

        return work

    return load


class Program(NamedTuple):
    function: Callable
    pins: str  # what it imports, beyond the test extra
    files: Callable = tuple
    needs: str | None = None  # too large to fetch


def _voice():
    folder = "en/en_US/ljspeech/medium"
    config = real_models.from_hub(
        "rhasspy/piper-voices", f"{folder}/en_US-ljspeech-medium.onnx.json"
    )
    return real_models.piper(), config


def _minilm():
    names = "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "config.json"
    return [*map(real_models.minilm, (*names, "special_tokens_map.json"))]


PROGRAMS = {
    "onnx-asr": Program(onnx_asr, "onnx-asr==0.12.0"),
    "piper-tts": Program(piper, "piper-tts==1.8.0", _voice),
    "silero-vad": Program(silero_vad, "silero-vad==6.3", needs="torch"),
    "fastembed": Program(
        fastembed,
        "fastembed==0.10.1 loguru==0.8.0 mmh3==5.3.2 py-rust-stemmers==0.1.8 pillow==13.0.0 "
        "requests==2.34.2 urllib3==2.8.1 certifi==2026.10.19.post1 charset-normalizer==3.5.3",
        _minilm,
    ),
    "faster-whisper": Program(
        faster_whisper, "faster-whisper==1.2.1 ctranslate2==4.9.5 av==18.1.1"
    ),
    # Later wheels have no models.
    "openwakeword": Program(openwakeword, "openwakeword==0.4.0"),
    "rapidocr": Program(
        rapidocr,
        "rapidocr-onnxruntime==1.4.4 opencv-python-headless==5.1.0.95 pyclipper==1.4.0 "
        "shapely==2.2.0 six==1.17.0",
    ),
}


def command(name, side, cache="", env=os.environ):
    """The `Popen` arguments for a program on the side `official` or `compat`. See `_serve`."""
    program = PROGRAMS[name]
    path = [real_models.packages(*program.pins.split()), env.get("PYTHONPATH")]
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
        "HF_HUB_OFFLINE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    python = [sys.executable, "-W", "error::ResourceWarning", "-m", __spec__.name]
    arguments = [*python, "--serve", name, side, cache, *program.files()]
    return {
        "args": arguments,
        "cwd": Path(__file__).parents[2],
        "env": env | settings,
        "text": True,
    }


def launch(*arguments):
    done = subprocess.run(**command(*arguments), input="", capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"printed": done.stderr}


def compare(name, cache=""):
    """Without rewrites the outputs have the official bits, and with them they are close."""
    official, ours = launch(name, "official"), launch(name, "compat", cache)
    assert official["has_extension"]
    assert not ours["has_extension"]
    assert launch(name, "compat without rewrites")["outputs"] == official["outputs"] != []
    require_close(ours, official)
    assert official["printed"] or not ours["printed"]  # both warn of a provider that is absent
    assert "ResourceWarning" not in ours["printed"]


def require_close(ours, official):
    for pair in zip(ours["summaries"], official["summaries"], strict=True):
        if isinstance(pair[1], float):
            np.testing.assert_allclose(*pair, rtol=1e-4)
        else:
            assert pair[0] == pair[1]


def _summary(output):
    """Rounding may change the sum of a signal a little, and nothing else at all."""
    if output.dtype.kind == "f" or output.dtype == np.int16:
        return float(np.abs(output, dtype=np.float64).sum())
    return output.tolist()


def _serve(name, side, cache, *files):
    """Print a report. Then, for each line of input, work again and print the seconds."""
    if side != "official":
        from managed_ort import SessionOptions, compat

        compat.install(SessionOptions(cache_dir=cache or None, rewrite=side == "compat"))
    load = PROGRAMS[name].function(*files)
    started = time.perf_counter()  # compat has yet to load the library
    work = load()
    opened = time.perf_counter()
    outputs = [np.asarray(output) for output in work()]
    extension = sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"]
    report = {
        "outputs": [
            [str(each.dtype), each.shape, hashlib.sha256(each.tobytes()).hexdigest()]
            for each in outputs
        ],
        "summaries": [*map(_summary, outputs)],
        "has_extension": not extension.__file__.endswith(".py"),
        "open": opened - started,
    }
    print(json.dumps(report), flush=True)
    for _ in sys.stdin:
        work()  # the other side has had the processor's caches
        print(timeit.timeit(work, number=1), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        _serve(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or PROGRAMS:
            compare(name)
            print(f"{name}: the same outputs", flush=True)
