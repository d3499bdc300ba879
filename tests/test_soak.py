from tests.support import python


def test_a_short_soak():
    report = python(
        "-m", "tests.soak", "--runs=40000", "--cycles=200", env={"MALLOC_PERTURB_": "165"}
    )
    assert report.startswith("40,000 runs")
