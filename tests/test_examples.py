"""The examples, and every Python block in the README and the manual."""

import os
import re
import wave

import numpy as np
import pytest

from tests import real_models
from tests.loading.test_webgpu import webgpu_environment
from tests.support import ROOT, in_subprocess, python

EXAMPLES = ROOT / "docs" / "examples"
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working directory with the manual's models."""
    path = tmp_path_factory.mktemp("manual")
    python(EXAMPLES / "make_models.py", cwd=path)
    return path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_says(page, folder):
    script = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    env = webgpu_environment() if page.name == "device-memory.md" else None
    printed = python("-W", "error", "-c", script, cwd=folder, env=env)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)


RUN_DOCTESTS = """
import doctest, importlib, pkgutil, numpy, managed_ort

names = {name: getattr(managed_ort, name) for name in managed_ort.__all__} | {"np": numpy}
runner = doctest.DocTestRunner()
for module in pkgutil.walk_packages(managed_ort.__path__, "managed_ort."):
    if not module.name.startswith(("managed_ort.__main__", "managed_ort._pyinstaller")):
        for test in doctest.DocTestFinder().find(importlib.import_module(module.name), globs=names):
            runner.run(test)
print("failed:", runner.failures, "tried any:", runner.tries > 0)
"""


def test_the_examples_in_docstrings_print_what_they_say(folder):
    assert python("-W", "error", "-c", RUN_DOCTESTS, cwd=folder) == "failed: 0 tried any: True\n"


def test_quickstart(tmp_path):
    printed = python(EXAMPLES / "quickstart.py", cwd=tmp_path)
    assert printed.startswith("input  float_input: float32[3, 2]\n")
    assert len(re.findall(r"class \d, probability", printed)) == 3


def test_streaming_silence(tmp_path):
    with wave.open(str(tmp_path / "quiet.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(32_000))
    printed = python(EXAMPLES / "stream_vad.py", real_models.silero(), tmp_path / "quiet.wav")
    assert printed == "0.00 s silence\n"


def test_many_live_streams(tmp_path):
    printed = python(EXAMPLES / "live_streams.py", real_models.silero(), 8, 0.2)
    assert printed == "8 callers, 48 chunks, 0 with speech\n"


def test_dask_scoring(folder):
    printed = python(EXAMPLES / "dask_scoring.py", "model.onnx", cwd=folder)
    assert printed == "mean score 2.0\nsessions per worker 1 1\n"


@pytest.fixture(params=["installed", "0.22.2"])
def with_tokenizers(request):
    """An environment for each API of `tokenizers`. optimum-onnx still requires the older one."""
    if request.param == "installed":
        return {}
    folder = real_models.packages(f"tokenizers=={request.param}")
    paths = [str(folder), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def test_generating_text(with_tokenizers):
    files = real_models.decoder(), real_models.smollm2("tokenizer.json")
    prompt = "The capital of France is"
    assert " is Paris" in python(EXAMPLES / "generate.py", *files, prompt, env=with_tokenizers)


def test_the_embedding_service(with_tokenizers):
    files = real_models.minilm(), real_models.minilm("tokenizer.json")
    in_subprocess(serve_and_ask, *files, env=with_tokenizers)


async def serve_and_ask(model, vocabulary):
    from aiohttp.test_utils import TestClient, TestServer

    from docs.examples.embedding_service import BATCHER, make_app

    app = make_app(model, vocabulary, timeout=60)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        reply = await client.post("/embed", json=["a small cat", "a kitten", "tax law in 1990"])
        cat, kitten, tax = np.array(await reply.json())
        assert cat @ kitten > 0.6 > 0.2 > cat @ tax
        assert (await client.post("/embed", json=[1])).status == 400
    assert app[BATCHER].closed
    async with TestClient(
        TestServer(make_app(model, vocabulary, 0.001), host="127.0.0.1")
    ) as client:
        assert (await client.post("/embed", json=["word " * 300] * 64)).status == 503
