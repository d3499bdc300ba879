"""The guides whose exports take minutes. pytest runs them only if you name this file.

They need PyTorch. Each export is made once, and kept in the user's cache.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_sample_images

from tests import real_models
from tests.support import python
from tests.test_examples import EXAMPLES, commands_of, text_of, with_packages

pytestmark = [pytest.mark.network, pytest.mark.slow]


def exported(name, *arguments):
    """The folder in which Python ran with these arguments, and with the exporters' packages."""

    def export(folder):
        (folder / name).mkdir()
        env = os.environ | with_packages(*real_models.OPTIMUM.split())
        subprocess.run([sys.executable, *arguments], cwd=folder / name, env=env, check=True)
        return folder / name

    return real_models.cached(name, export)


@pytest.fixture(scope="module")
def resnet():
    return exported("resnet50", EXAMPLES / "export_resnet.py")


@pytest.fixture(scope="module")
def picture():
    return next(Path(name) for name in load_sample_images().filenames if name.endswith("china.jpg"))


def test_a_vision_model(resnet, picture):
    (compare,) = commands_of("vision.md")
    assert "logits: agrees" in python("-m", "managed_ort", *compare.split(), cwd=resnet)
    printed = python(EXAMPLES / "classify.py", resnet / "resnet50.onnx", picture)
    assert f"\n{printed}```" in text_of("vision.md")


def test_one_user_and_many_get_the_same_text():
    folder = real_models.distilgpt2().parent
    prompt = "The capital of France is"
    alone = python(EXAMPLES / "one_user.py", folder, prompt)
    assert f"\n{alone}```" in text_of("generation.md")
    together = python(EXAMPLES / "many_users.py", folder, prompt, "Once upon a time there was a")
    assert together.startswith(alone)


def test_an_encoder_and_a_decoder():
    command = "export onnx -m google-t5/t5-small --task text2text-generation-with-past ."
    folder = exported("t5-small", "-m", "optimum.commands.optimum_cli", *command.split())
    prompt = "translate English to German: The house is wonderful."
    printed = python(EXAMPLES / "translate.py", folder, prompt)
    assert f"\n{printed}```" in text_of("generation.md")
