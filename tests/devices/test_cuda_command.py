"""The command for a real GPU, as far as the stand-in's matrix products go."""

import pytest

from tests.devices.stand_in import environment
from tests.support import python


@pytest.mark.isolated
@pytest.mark.other_build
def test_the_command_checks_and_times():
    checks = ["replays_of_products", "state_on_the_device_and_trim"]
    variables = environment()
    # The official binding of the same build is the other side of a benchmark.
    variables = variables | {
        "PYTHONPATH": variables["MANAGED_ORT_LIBRARY"].split("/onnxruntime/")[0]
    }
    table = python("-m", "benchmarks.cuda", "--only", *checks, "products_captured", env=variables)
    assert table.count("| passed |") == len(checks)
    assert table.endswith("x |\n")
