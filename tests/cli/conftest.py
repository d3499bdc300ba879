import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest

from managed_ort.cli.main import main
from tests import models
from tests.models import floats


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("two.onnx").write_bytes(models.sum_and_difference())
    Path("counter.onnx").write_bytes(models.counter())
    np.save("a=1.npy", floats(5, 7))
    np.save("b.npy", floats(1, 2).astype(">f4"))
    np.savez("both.npz", a=floats(5, 7), b=floats(1, 2))
    np.save("pickled.npy", np.array([{}], object))
    Path("both.json").write_text('{"a": [5, 7], "b": [1, 2]}', "utf-8-sig")
    Path("huge.json").write_text('{"a": [1e400], "b": [1]}')
    Path("twice.json").write_text('{"a": [5, 7], "a": [1, 2]}')
    Path("header.npy").write_bytes(Path("b.npy").read_bytes().replace(b"}", b"("))
    np.save("doubles.npy", np.ones(2))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(20))
    Path("table.csv").write_text("a,b\n1,2\n")
    Path("latin.json").write_text('{"a": [1],\n"é": [2]}', "latin-1")
    Path("comma.json").write_text('{"a": [1],}')
    with zipfile.ZipFile("tensor.pt", "w") as archive:
        archive.writestr("tensor/data.pkl", "")
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:99])


@pytest.fixture
def command(capsys):
    def run(line, code=0):
        """What a command prints, or its error if it gives one."""
        try:
            assert main(shlex.split(line)) == code
        except SystemExit as stop:
            assert stop.code == code  # noqa: PT017
        out, errors = capsys.readouterr()
        return errors if code and errors else out

    return run
