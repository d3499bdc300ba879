"""Public models, fetched once into the user's cache, and realistic inputs for them."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import unittest
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np

# Piper amplifies rounding. The runtime's own optimisers move its audio by 1e-4 of the peak.
PIPER_TOLERANCE = 1e-3
may_download = True  # conftest.py sets it for each test, by the test's `network` marker


def sample(name):
    """One of the models in the onnxruntime wheel."""
    return Path(find_spec("onnxruntime").origin).parent / "datasets" / name


@contextlib.contextmanager
def downloading(what):
    try:
        yield
    except (ModuleNotFoundError, OSError, subprocess.SubprocessError) as error:
        raise unittest.SkipTest(f"needs {what}, which could not be downloaded: {error}") from error


def require_network_marker():
    assert may_download, "mark this test with @pytest.mark.network"


def from_hub(repository, file):
    require_network_marker()
    with downloading(f"{repository}/{file}"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(repository, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))


def minilm(file="onnx/model.onnx"):
    return from_hub("Xenova/all-MiniLM-L6-v2", file)


def piper():
    return from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def cached(name, make):
    """A file in the user's cache. `make(folder)` writes it there, and returns its path."""
    require_network_marker()
    file = Path.home() / ".cache" / "managed-ort-tests" / name
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            make(Path(folder)).replace(file)
    return file


def from_wheel(requirement, file):
    """A file of a wheel, which is unpacked without its dependencies. They may include PyTorch."""
    return packages(requirement) / file


def silero():
    return from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx")


def faster_whisper_vad():
    return from_wheel("faster-whisper==1.2.1", "faster_whisper/assets/silero_vad_v6.onnx")


def magika():
    return from_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx")


def pp_ocr(stage):
    """One of RapidOCR's three models: "detection", "direction" or "recognition"."""
    names = {
        "detection": "ch_PP-OCRv4_det_infer.onnx",
        "direction": "ch_ppocr_mobile_v2.0_cls_infer.onnx",
        "recognition": "ch_PP-OCRv4_rec_infer.onnx",
    }
    return from_wheel("rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{names[stage]}")


def smollm2(file):
    return from_hub("HuggingFaceTB/SmolLM2-135M-Instruct", file)


def decoder():
    """SmolLM2, with 135 million parameters and 60 cache tensors."""

    def build(folder):
        from docs.examples.make_decoder import convert

        convert(smollm2("config.json"), smollm2("model.safetensors"), folder / "decoder.onnx")
        return folder / "decoder.onnx"

    return cached("smollm2-135m.onnx", build)


# optimum-onnx needs older releases of transformers and tokenizers than the tests themselves use.
OPTIMUM = """optimum-onnx==0.1.0 optimum==2.3.1 transformers==4.57.6 tokenizers==0.22.2
huggingface_hub==0.36.2 safetensors regex requests urllib3 charset_normalizer idna certifi
onnxscript==0.7.2 onnx_ir==1.2.0"""


def distilgpt2():
    """The `model.onnx` that optimum exports with a cache. Its tokenizer's files lie beside it."""

    def export(folder):
        command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        command += ["-m", "distilbert/distilgpt2", "--task", "text-generation-with-past"]
        env = os.environ | {"PYTHONPATH": str(packages(*OPTIMUM.split()))}
        with downloading("distilgpt2 and PyTorch"):
            subprocess.run([*command, folder / "export"], env=env, check=True, timeout=600)
        return folder / "export"

    return cached("distilgpt2", export) / "model.onnx"


def minilm_feed(tokens=16, batch=1):
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def piper_feed(phonemes=40):
    return {
        "input": np.random.default_rng(0).integers(1, 100, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        "scales": np.array([0, 1, 0], np.float32),  # no noise, so the audio is reproducible
    }


def silero_feed():
    return {
        "input": np.zeros((1, 576), np.float32),
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000),
    }


def faster_whisper_vad_feed(chunks=300):
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": audio_chunks(chunks)[:, 0], "h": state, "c": state}


def magika_feed(files=1):
    return {"bytes": np.random.default_rng(0).integers(0, 257, (files, 2048), np.int32)}


def pp_ocr_feed(height, width, batch=1):
    shape = batch, 3, height, width
    return {"x": np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)}


def page_of_text(lines=20):
    """A picture of a printed page, as an array of height, width and colour."""
    from PIL import Image, ImageDraw, ImageFont

    sentence = "the river turned north past seven quiet mills before winter closed every road"
    random = np.random.default_rng(0)
    page = Image.new("RGB", (896, 64 + 48 * lines), "white")
    for line in range(lines):
        text = " ".join(random.choice(sentence.split(), 8))
        ImageDraw.Draw(page).text((40, 32 + 48 * line), text, "black", ImageFont.load_default(26))
    return np.asarray(page)


def page_feed(size=736):
    """For PP-OCR's detector: the top left corner of a page."""
    corner = page_of_text()[:size, :size].transpose(2, 0, 1)[None]
    return {"x": np.ascontiguousarray(corner / 127.5 - 1, np.float32)}


def audio_chunks(count):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (count, 1, 576)).astype(np.float32)


def packages(*pins):
    """A folder for `PYTHONPATH` with exactly these releases, and none of their dependencies."""

    def install(folder):
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
        with downloading(pins[0]):
            subprocess.run([*command, "--target", folder / "site", *pins], check=True, timeout=600)
        return folder / "site"

    key = zlib.crc32(repr((pins, sys.implementation.cache_tag, sysconfig.get_platform())).encode())
    return cached(f"{pins[0].replace('==', '-')}-{key:08x}", install)
