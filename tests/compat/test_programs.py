"""Five of the packages. `python -m tests.compat.programs` runs all seven."""

from importlib.util import find_spec

import pytest

from tests.compat import programs

pytestmark = [pytest.mark.network, pytest.mark.slow]


@pytest.mark.parametrize("name", ["onnx-asr", "piper-tts", "silero-vad", "fastembed", "rapidocr"])
def test_a_package_runs_unedited_with_the_same_outputs(name, tmp_path):
    if (needs := programs.PROGRAMS[name].needs) and not find_spec(needs):
        pytest.skip(f"needs {needs}")
    programs.compare(name, cache=tmp_path)
    assert any(tmp_path.iterdir())
