import pytest

from tests.support import python


@pytest.mark.isolated
def test_a_short_soak():
    # glibc's heaps for extra threads take longer to settle than this warm-up lasts.
    env = {"MALLOC_PERTURB_": "165", "MALLOC_ARENA_MAX": "1"}
    report = python("-m", "tests.soak", "--runs=40000", "--cycles=200", env=env)
    assert report.startswith("40,000 runs")
