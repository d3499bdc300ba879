import io

import onnx
import pytest

from managed_ort.model_file import edits, wire, writer
from managed_ort.model_file.reader import ModelFile
from tests import models
from tests.model_file.test_reader import SEEDS, with_tensors_everywhere


def rewritten(data, added=(), locations=None):
    pieces = edits.rewritten(ModelFile(io.BytesIO(data)), added, {}, locations or {})
    return onnx.load_from_string(writer.joined(pieces).tobytes())


@pytest.fixture(autouse=True, params=[24, 16_384])  # the first leaves most fields in the file
def chunk(monkeypatch, request):
    monkeypatch.setattr(wire, "_CHUNK", request.param)


def test_all_that_is_not_changed_is_kept():
    for data in *SEEDS, b"".join(SEEDS), models.forest(1, 3):
        wanted = onnx.load_from_string(data)
        wanted.graph.output.add(name="more")
        assert rewritten(data, [b"more"], {"unused": "name"}) == wanted


def test_external_data_is_renamed_wherever_it_stands():
    data = with_tensors_everywhere()
    names = ModelFile(io.BytesIO(data)).external_files()
    model = rewritten(data, locations={name: name[:-3] + "new" for name in names})
    assert model == onnx.load_from_string(data.replace(b".bin", b".new"))
