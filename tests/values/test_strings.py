import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from managed_ort import InvalidArgumentError, OrtValue
from tests import models
from tests.support import SEEDED, same


@pytest.fixture
def echo(open_model):
    session = open_model(models.identity(models.tensor_type(models.STRING)))
    return lambda data: session.run({"x": data})[0]


def test_any_text_round_trips(echo):
    texts = st.text(st.characters(codec="utf-8") | st.just("\0"), max_size=6)

    @settings(max_examples=200, **SEEDED)
    @given(st.lists(st.tuples(texts, texts), max_size=5), st.booleans())
    def round_trip(rows, transposed):
        wanted = np.array(rows, object)
        if transposed:
            same(echo(wanted.T).numpy(), wanted.T)
        same(echo(rows).numpy(), wanted)
        same(echo(rows * 40).numpy(), np.array(rows * 40, object))  # long ones move in bulk

    round_trip()


@pytest.mark.parametrize("dtype", [object, "U", ">U3", "S", np.dtypes.StringDType()])
def test_every_string_dtype(echo, dtype):
    words = ["ab", "", "c\0d", "e"]
    assert echo(np.array(words, dtype)).numpy().tolist() == words


def test_scalars_series_and_values(echo):
    same(echo("é").numpy(), np.array("é", object))
    assert echo(pd.Series(["a", "b"])).numpy().tolist() == ["a", "b"]
    assert echo(OrtValue.from_strings([["a"], [b"b"]])).numpy().tolist() == [["a"], ["b"]]
    assert OrtValue.empty(2, str).numpy().tolist() == ["", ""]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (["a", None], r"index \[1\], got None"),
        ([["a", "b"], [float("nan"), "c"]], r"index \[1, 0\], got nan"),
        (np.array(["a", None], np.dtypes.StringDType(na_object=None)), r"index \[1\], got None"),
        (["a", 1], r"index \[1\], got 1"),
        (["\ud800"], r"index \[0\] is not valid Unicode"),
        ([["a"], ["b", "c"]], "another length"),
        ([np.array([["a"]]), np.array([["a", "b"]])], "do not form a tensor"),
        (np.arange(2), "expected string elements, got int64"),
    ],
)
def test_other_objects_are_refused_with_their_index(echo, data, cause):
    with pytest.raises(InvalidArgumentError, match=f"input 'x': .*{cause}"):
        echo(data)


def test_text_that_is_not_utf8_can_be_read_as_bytes(echo):
    output = echo([b"ok", b"\xc3", b"\xa9"] * 30)
    with pytest.raises(InvalidArgumentError, match=r"index \[1\] is not UTF-8.*to_bytes"):
        output.numpy()
    assert output.to_bytes().tolist() == [b"ok", b"\xc3", b"\xa9"] * 30
