"""The examples, and every Python block in the README and the manual.

The guides that take minutes, for their exports, are in long_guides.py.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
import wave

import numpy as np
import pytest

import managed_ort
from tests import models, real_models
from tests.compat.programs import PROGRAMS
from tests.loading.test_webgpu import webgpu_environment
from tests.support import ROOT, in_subprocess, isolated, python

DOCS = ROOT / "docs"
EXAMPLES = DOCS / "examples"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])

# A block that is quoted from a script has a comment above it, which names the script.
PYTHON_BLOCK = re.compile(r"(?:<!-- from (\S+) -->\n)?```python\n(.*?)```", re.S)


def text_of(page):
    return (DOCS / page).read_text("utf-8")


def own_code(page):
    """The blocks of a page that are not quoted from a script, as one program."""
    return "\n".join(code for script, code in PYTHON_BLOCK.findall(text_of(page)) if not script)


def quotations(page):
    return [(script, code) for script, code in PYTHON_BLOCK.findall(text_of(page)) if script]


def commands_of(page):
    """The arguments of each `managed-ort` command in a page's blocks."""
    return re.findall(r"^(?:\$ )?managed-ort (.*)", text_of(page), re.M)


def with_packages(*pins):
    """An environment in which these releases come before the installed ones."""
    paths = [str(real_models.packages(*pins)), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working directory with the manual's models."""
    path = tmp_path_factory.mktemp("manual")
    python(EXAMPLES / "make_models.py", cwd=path)
    return path


@pytest.mark.isolated
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.webgpu] * (page.name == "device-memory.md"))
        for page in filter(own_code, PAGES)
    ],
    ids=lambda page: page.name,
)
def test_a_page_runs_and_prints_what_it_says(page, folder):
    script = own_code(page)
    env = webgpu_environment() if page.name == "device-memory.md" else None
    printed = python("-W", "error", "-c", script, cwd=folder, env=env)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)


@pytest.mark.parametrize("page", list(filter(quotations, PAGES)), ids=lambda page: page.name)
def test_a_page_quotes_its_scripts_exactly(page):
    for script, code in quotations(page):
        quoted = [line for line in code.splitlines() if line]
        lines = [line for line in text_of(script).splitlines() if line]
        passages = [lines[start : start + len(quoted)] for start in range(len(lines))]
        found = "\n".join(quoted) in [textwrap.dedent("\n".join(each)) for each in passages]
        assert found, f"{script} does not have:\n{code}"


def test_the_api_page_lists_each_public_name_once():
    groups = re.findall(r"members: \[(.*?)\]", text_of("api.md"), re.S)
    assert sorted(re.findall(r"\w+", " ".join(groups))) == sorted(managed_ort.__all__)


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


@pytest.mark.isolated
def test_the_examples_in_docstrings_print_what_they_say(folder):
    assert python("-W", "error", "-c", RUN_DOCTESTS, cwd=folder) == "failed: 0 tried any: True\n"


@pytest.mark.webgpu
@pytest.mark.slow
def test_the_gpu_guides_commands_on_webgpu(folder):
    """With a tiny model, since the guide's own takes minutes on a software driver."""
    np.savez(folder / "inputs.npz", x=np.ones((2, 4), np.float32))
    printed = ""
    for command in commands_of("gpu.md"):
        arguments = command.replace("resnet50", "model").split()
        printed += subprocess.check_output(
            [sys.executable, "-m", "managed_ort", *arguments],
            cwd=folder,
            env=os.environ | webgpu_environment(),
            text=True,
            timeout=120,
        )
    assert printed.count("WebGpuExecutionProvider") >= 3
    assert "y: agrees" in printed


@pytest.mark.isolated
def test_quickstart(tmp_path):
    printed = python(EXAMPLES / "quickstart.py", cwd=tmp_path)
    assert printed.startswith("input  float_input: float32[3, 2]\n")
    assert len(re.findall(r"class \d, probability", printed)) == 3


@pytest.mark.isolated
@pytest.mark.network
@pytest.mark.slow
def test_piper_speaks_on_compat_and_silero_hears_it(tmp_path):
    piper = PROGRAMS["piper-tts"]
    voice, _ = piper.files()
    env = with_packages(*piper.pins.split())
    python(EXAMPLES / "speak.py", voice, "Good morning.", "speech.wav", cwd=tmp_path, env=env)
    assert any((tmp_path / "model-cache").iterdir())

    with wave.open(str(tmp_path / "speech.wav")) as file:
        spoken = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        times = np.arange(0, len(spoken), file.getframerate() / 16_000)
    resampled = np.interp(times, np.arange(len(spoken)), spoken)
    samples = np.pad(resampled, 16_000).astype("<i2").tobytes()  # a second of silence at each end
    with wave.open(str(tmp_path / "recording.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples)

    listen = [EXAMPLES / "stream_vad.py", real_models.silero()]
    printed = python(*listen, tmp_path / "recording.wav")
    assert re.fullmatch(r"0.00 s silence\n1\.\d\d s speech\n(.*\n)*.* silence\n", printed)
    assert python(*listen, "-", stdin=samples) == printed


@pytest.mark.isolated
@pytest.mark.network
@pytest.mark.slow
def test_lightgbm_and_xgboost_agree_with_their_exports():
    env = with_packages("lightgbm==4.7.0", "xgboost-cpu==3.2.0", "onnxmltools==1.16.0")
    printed = python(EXAMPLES / "boosted_trees.py", env=env)
    assert printed == "LightGBM agrees: True\nXGBoost agrees: True\n"


@pytest.mark.isolated
@pytest.mark.network
def test_many_live_streams(tmp_path):
    printed = python(EXAMPLES / "live_streams.py", real_models.silero(), 8, 0.2)
    assert printed == "8 callers, 48 chunks, 0 with speech\n"


@pytest.mark.isolated
@pytest.mark.slow
def test_dask_scoring(folder):
    printed = python(EXAMPLES / "dask_scoring.py", "model.onnx", cwd=folder)
    assert printed == "mean score 2.0\nsessions per worker 1 1\n"


@pytest.fixture(params=["installed", "0.22.2"])
def with_tokenizers(request):
    """An environment for each API of `tokenizers`. optimum-onnx still requires the older one."""
    return {} if request.param == "installed" else with_packages(f"tokenizers=={request.param}")


@pytest.mark.isolated
@pytest.mark.network
@pytest.mark.slow
def test_generating_text(with_tokenizers):
    files = real_models.decoder(), real_models.smollm2("tokenizer.json")
    prompt = "The capital of France is"
    assert " is Paris" in python(EXAMPLES / "generate.py", *files, prompt, env=with_tokenizers)


@pytest.mark.isolated
@pytest.mark.network
@pytest.mark.slow
def test_the_embedding_api(with_tokenizers, tmp_path):
    shutil.copy(real_models.minilm(), tmp_path / "model.onnx")
    files = tmp_path / "model.onnx", real_models.minilm("tokenizer.json")
    in_subprocess(embed_measure_and_swap, *files, env=with_tokenizers)


@contextlib.asynccontextmanager
async def client_of(app):
    import httpx

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.router.lifespan_context(app), client:
        yield client


@contextlib.asynccontextmanager
async def loopback_client_of(app):
    """A client of the application under a real server, on a free port of this machine."""
    import httpx
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            await serving


async def embed_measure_and_swap(model, vocabulary):
    from docs.examples.embedding_api import make_app

    async def embed():
        reply = await client.post("/embed", json=["a small cat", "a kitten", "tax law in 1990"])
        return np.array(reply.raise_for_status().json())

    async with client_of(make_app(model, vocabulary, timeout=0.001)) as client:
        assert (await client.post("/embed", json=["word " * 300] * 4)).status_code == 503

    async with client_of(make_app(model, vocabulary, timeout=60)) as client:
        cat, kitten, tax = vectors = await embed()
        assert cat @ kitten > 0.6 > 0.2 > cat @ tax
        assert (await client.post("/embed", json=[1])).status_code == 422
        assert "embedder_requests 3\n" in (await client.get("/metrics")).text

        swap = asyncio.create_task(client.post("/reload"))
        while not swap.done():
            np.testing.assert_allclose(await embed(), vectors, atol=1e-5)
        assert swap.result().status_code == 200

        shutil.copy(real_models.sample("sigmoid.onnx"), model)
        assert "the old model stays" in (await client.post("/reload")).text
        np.testing.assert_allclose(await embed(), vectors, atol=1e-5)


@pytest.mark.extra_packages
@pytest.mark.parametrize("on_loopback", [False, True])
@isolated
async def test_the_embedding_api_swaps_its_model_twenty_times_under_load(tmp_path, on_loopback):
    from docs.examples.embedding_api import make_app

    async def user(number):
        versions = []
        while 21 not in versions:
            reply = await client.post("/embed", json=[str(number)])
            ((product, one),) = reply.raise_for_status().json()
            versions.append(round(product / one / number, 2))
        return versions

    async def swap():
        waiting = 0
        for version in range(2, 22):
            model.write_bytes(numbered_embedder(version))
            old = app.state.batcher
            (await client.post("/reload")).raise_for_status()
            assert old.closed
            waiting += old.statistics.waiting
        return waiting

    model = tmp_path / "model.onnx"
    model.write_bytes(numbered_embedder(1))
    vocabulary = tmp_path / "tokenizer.json"
    words = {str(number): number for number in range(49)}
    vocabulary.write_text(
        json.dumps({"model": {"type": "WordLevel", "vocab": words, "unk_token": "0"}})
    )
    app = make_app(model, vocabulary, timeout=60)
    async with (loopback_client_of if on_loopback else client_of)(app) as client:
        (await client.get("/metrics")).raise_for_status()  # so the application has started
        waiting, *seen = await asyncio.gather(swap(), *map(user, range(1, 49)))
    # Some batchers were closed with requests in their queue. A socket's delay can hide that.
    assert on_loopback or waiting > 0
    for versions in seen:
        assert versions == sorted(versions)
        assert set(versions) <= set(range(1, 22))


def numbered_embedder(version):
    """Embeds token n as `[n * version, 1]`, slowly enough for requests to queue up."""
    nodes = [
        models.node("Gather", ["table", "input_ids"], ["h0"]),
        *[models.node("MatMul", [f"h{n}", "square"], [f"h{n + 1}"]) for n in range(32)],
        models.node("MatMul", ["h32", "narrow"], ["last_hidden_state"]),
    ]
    table = np.ones((49, 512), np.float32)
    table[:, 0] = np.arange(49) * version
    weights = {
        "table": table,
        "square": np.eye(512, dtype=np.float32),
        "narrow": np.eye(512, 2, dtype=np.float32),
    }
    names = ["input_ids", "attention_mask", "token_type_ids"]
    inputs = [models.tensor(name, models.INT64, ["batch", "length"]) for name in names]
    output = models.tensor("last_hidden_state", shape=["batch", "length", 2])
    return models.build(nodes, inputs, [output], weights)
