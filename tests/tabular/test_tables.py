"""pandas, polars and Arrow tables, records and dicts of columns as the whole feed."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from onnx import TensorProto, helper

from managed_ort import InvalidArgumentError, InvalidTypeError
from tests import models
from tests.models import FLOAT, INT64, STRING, tensor

NAN = float("nan")


class LikePandas:
    """With the public names alone, as a package that imitates pandas has them."""

    def __init__(self, columns):
        self.frame = pd.DataFrame(columns)

    @property
    def columns(self):
        return self.frame.columns

    def __len__(self):
        return len(self.frame)

    def __getitem__(self, key):
        return LikePandas(self.frame[key]) if isinstance(key, slice) else self.frame[key]


KINDS = {
    "like-pandas": LikePandas,
    "pandas": pd.DataFrame,
    "pandas-objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-categories": lambda columns: pd.DataFrame(columns).astype("category"),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow-batch": pa.record_batch,
    "arrow-chunks": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(1)),
    "arrow-dictionaries": lambda columns: pa.table(
        {name: pa.array(values).dictionary_encode() for name, values in columns.items()}
    ),
}
ENCODINGS = [lambda array: array.dictionary_encode(null_encoding="encode"), pc.run_end_encode]
every_kind = pytest.mark.parametrize("table", KINDS.values(), ids=KINDS)


@pytest.fixture
def echo(open_model):
    """Runs a table through a model that gives back its inputs, which have these types."""

    def run(table, shape=("n",), **types):
        ends = [tensor(name, element, shape) for name, element in types.items()]
        results = open_model(models.build([], ends, ends)).run(table)
        return {output.name: output.numpy().tolist() for output in results}

    return run


@every_kind
def test_columns_match_by_name_and_take_the_declared_type(echo, table):
    wanted = {"f": [0.5, 2.0], "i": [2**60 + 1, -1], "s": ["é", ""], "b": [True, False]}
    wanted |= {"whole": [1.0, 2.0], "count": [3, 4]}
    given = table({"extra": [None, "x"], **dict(reversed(wanted.items()))})
    types = {"f": FLOAT, "i": INT64, "s": STRING, "b": TensorProto.BOOL}
    types |= {"whole": TensorProto.UINT8, "count": FLOAT}
    assert echo(given, **types) == wanted
    assert echo(given, ("n", 1), **types) == {k: [[x] for x in v] for k, v in wanted.items()}
    assert echo(given[1:], **types) == {name: values[1:] for name, values in wanted.items()}
    assert echo(given[:0], **types) == {name: [] for name in wanted}


@every_kind
@pytest.mark.parametrize(
    ("values", "element", "cause"),
    [
        ([1.0, 1.9], INT64, r"1\.9 at index \[1\] does not fit int64"),
        ([1.0, 2.0**63], INT64, "does not fit int64"),
        ([1, 300], TensorProto.UINT8, "300 at index"),
        ([1.5, 1e300], FLOAT, "does not fit float32"),
        ([1, None], INT64, "position 1 is missing"),
        (["a", None], STRING, "position 1 is missing"),
        ([True, None], TensorProto.BOOL, "position 1 is missing"),
        (["1", "2"], FLOAT, "real numbers, got '1'"),
        ([1, 2], STRING, "expected (string values|a str)"),
        ([datetime.datetime(2020, 1, 1)] * 2, INT64, "expected"),
        ([datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)] * 2, INT64, "expected"),
        ([datetime.timedelta(1)] * 2, FLOAT, "expected"),
    ],
    ids=range(12),
)
def test_a_value_that_would_change_or_is_missing_is_named(echo, table, values, element, cause):
    with pytest.raises(InvalidArgumentError, match=f"'x': .*{cause}"):
        echo(table({"x": values}), x=element)


def test_nan_is_a_float_and_a_null_is_not(echo):
    for kind in "pandas", "pandas-objects", "polars", "arrow":
        table = KINDS[kind]({"x": [1.5, NAN]})
        np.testing.assert_equal(echo(table, x=FLOAT), {"x": [1.5, NAN]})
        with pytest.raises(InvalidArgumentError, match="position 1 is missing"):
            echo(table, x=INT64)


@every_kind
@pytest.mark.parametrize("values", [[1.5, None], [2, None], [True, None], [None, None]], ids=str)
def test_a_gap_is_nan_in_an_input_of_floats(echo, table, values):
    wanted = {"x": np.array(values, np.float32).tolist()}
    np.testing.assert_equal(echo(table({"x": values}), x=FLOAT), wanted)


def test_a_gap_is_a_gap_however_a_column_is_stored(echo):
    dense = pd.DataFrame({"x": [1.5, NAN]})
    tables = [dense.astype("Sparse[float]"), dense.astype(pd.SparseDtype(float, 0.0))]
    tables += [
        pd.DataFrame({"x": np.array([1.5, gap], object)}) for gap in (np.float32(NAN), pd.NA)
    ]
    for encode in ENCODINGS:
        tables += [pa.table({"x": encode(pa.array([1.5, gap]))}) for gap in (NAN, None)]
    for table in tables:
        np.testing.assert_equal(echo(table, x=FLOAT), {"x": [1.5, NAN]})
        with pytest.raises(InvalidArgumentError, match="position 1 is missing"):
            echo(table, x=INT64)


@pytest.mark.parametrize("encode", ENCODINGS)
def test_a_null_that_no_row_has_does_not_round_large_integers(echo, encode):
    table = pa.table({"x": encode(pa.array([2**53 + 1, None]))})[:1]
    assert echo(table, x=INT64) == {"x": [2**53 + 1]}
    assert echo(table.to_pandas(types_mapper=pd.ArrowDtype), x=INT64) == {"x": [2**53 + 1]}


@pytest.mark.parametrize("element", [FLOAT, INT64])
def test_durations_are_not_numbers(echo, element):
    durations = [np.timedelta64(1, "s"), np.timedelta64(1, "h")]
    objects = pd.DataFrame({"x": pd.Series(durations, dtype=object)})
    for table in objects, {"x": durations}, {"x": durations[0]}, [{"x": 1.0}, {"x": durations[0]}]:
        with pytest.raises(InvalidTypeError, match="timedelta64"):
            echo(table, x=element)


@pytest.mark.parametrize("shape", [("n",), ("n", 1)], ids=str)
def test_records_and_dicts_of_columns_are_scored_as_a_table_is(echo, shape):
    columns = {
        "age": [31, None],
        "home.city": ["Oslo", "Bergen"],
        "n": [2**53 + 1, 2],
        "id": [7, 8],
    }
    types = {"age": FLOAT, "home_city": STRING, "n": INT64}
    frame = pd.DataFrame(columns)
    records = pa.table(columns).to_pylist()
    wanted = echo(frame, shape, **types)
    for table in records, columns, dict(frame), pl.DataFrame(columns).to_dict():
        np.testing.assert_equal(echo(table, shape, **types), wanted)
    for row, record in enumerate(records):
        one_row = {name: values[row : row + 1] for name, values in wanted.items()}
        np.testing.assert_equal(echo(record, shape, **types), one_row)


def test_a_dict_of_arrays_may_be_the_columns_of_inputs_of_different_ranks(open_model):
    ends = [tensor("text", STRING, ["n"]), tensor("age", FLOAT, ["n", 1])]
    session = open_model(models.build([], ends, ends))
    results = session.run({"text": np.array(["a", "b"]), "age": np.array([1.0, 2.0])})
    assert [output.numpy().tolist() for output in results] == [["a", "b"], [[1], [2]]]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ([{"a": 1, "b": 2}, {"a": 3}], "column 'b': record 1 lacks it"),
        ([{"a": 1, "b": 2}, [3, 4]], "record 1 is a list"),
        ([{"a": 1, "b": [2]}], "column 'b': expected one value in each row"),
        ({"a": 1, "B": 2}, "no column 'b'; did you mean its 'B'"),
        ({"a": 1, "b": "2"}, "column 'b': .*real numbers, got '2'"),
        ({"a": [1], "b": [2, 3]}, "differ in length: 'a' has 1, 'b' has 2"),
        ({"a": [1, 2], "b": 3}, r"expected float32\[n, 1\]"),
    ],
    ids=range(7),
)
def test_what_is_wrong_with_a_record_or_a_dict_is_named(echo, table, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        echo(table, ("n", 1), a=FLOAT, b=FLOAT)


def test_a_dict_of_tensors_is_not_taken_for_a_table(echo, open_model):
    assert echo({"a": [1], "b": [2, 3]}, ("n",), a=FLOAT, b=INT64) == {"a": [1], "b": [2, 3]}
    assert echo({"x": b"ab"}, x=TensorProto.UINT8) == {"x": [97, 98]}
    for shape in (), None:
        assert echo({"x": 1}, shape, x=FLOAT) == {"x": 1}
    nested = pl.Series([[1], [2]], dtype=pl.Array(pl.Float32, 1))
    for matrix in nested, pd.DataFrame(np.float32([[1], [2]])):
        assert echo({"x": matrix}, ("n", 1), x=FLOAT) == {"x": [[1], [2]]}
    for feed, shape, cause in (
        ({"x": [1], "typo": [2]}, ("n",), "unknown input 'typo'"),
        ({"x": np.ones(2)}, ("n",), "astype"),
        ({"x": None}, ("n", 1), "got None"),
        ({"x": [1, 2]}, ("batch", "length"), r"got float32\[2\]"),
    ):
        with pytest.raises(InvalidArgumentError, match=cause):
            echo(feed, shape, x=FLOAT)
    shifted = models.parse("(float[n] x, float[1] by = {0}) => (float[n] y) { y = Add(x, by) }")
    with pytest.raises(InvalidArgumentError, match="'x'"):  # and `by` is not dropped as a column
        open_model(shifted).run({"x": 1, "by": [2]})


def test_a_missing_or_ambiguous_column_is_named(echo):
    for labels, cause in (
        (["Age", "b"], "no column 'age'; did you mean its 'Age'"),
        (["c", "d"], "no columns 'age', 'b'. Its unused columns: 'c', 'd'"),
        (["age", "age"], "'age' matches more than one column"),
    ):
        for table in pd.DataFrame([[1, 2]], columns=labels), pa.table([[1], [2]], labels):
            with pytest.raises(InvalidArgumentError, match=cause):
                echo(table, age=FLOAT, b=FLOAT)
    with pytest.raises(InvalidArgumentError, match=r"pass \{'X': array\}"):
        echo(pd.DataFrame({"a": [1], "b": [2]}), ("n", 2), X=FLOAT)
    with pytest.raises(InvalidTypeError, match="collect it first"):
        echo(pl.LazyFrame({"x": [1]}), x=FLOAT)
    with pytest.raises(InvalidTypeError, match=r"df\.iloc\[\[0\]\]"):
        echo(pd.DataFrame({"x": [1]}).iloc[0], x=FLOAT)
    with pytest.raises(InvalidTypeError, match="column 'x': it cannot be read as an array"):
        echo(pl.DataFrame({"x": [1]}, {"x": pl.Int128}), x=FLOAT)


def test_a_column_that_the_exporter_renamed(echo):
    table = pd.DataFrame({"home.city": [1], 7: [2], "a b": [3], "a_b": [4]})
    wanted = {"home_city": [1], "_7": [2], "a_b": [4]}
    assert echo(table, **dict.fromkeys(wanted, INT64)) == wanted
    with pytest.raises(InvalidArgumentError, match=r"more than one column: 'a b', 'a\.b'"):
        echo(pd.DataFrame({"a b": [1], "a.b": [2]}), a_b=INT64)


def test_other_layouts_and_types(echo):
    frame = pd.DataFrame(np.arange(6, dtype=np.float32).reshape(3, 2), [9, 5, 7], ["x", "y"])
    assert echo(frame.iloc[::-1], y=FLOAT) == {"y": [5, 3, 1]}
    assert echo(pa.table({"x": [decimal.Decimal("1.5")]}), x=FLOAT) == {"x": [1.5]}
    assert echo(pl.DataFrame({"x": ["a"]}, {"x": pl.Categorical}), x=STRING) == {"x": ["a"]}
    with pytest.raises(InvalidTypeError, match="one value in each row"):
        echo(pl.DataFrame({"x": [{"a": 1, "b": 2}]}), x=FLOAT)


def test_an_optional_input_needs_no_column_and_prepare_takes_a_table(open_model):
    optional = helper.make_optional_type_proto(models.tensor_type())
    session = open_model(models.pass_through(optional))
    assert session.run(pd.DataFrame({"y": [1]}))[0].to_python() is None
    assert session.run(pd.DataFrame({"x": [1]}))[0].to_python().tolist() == [1]
    with open_model(models.neg()).prepare(pd.DataFrame({"x": [1.0, 2.0]})) as step:
        step.run()
        assert step.outputs["y"].tolist() == [-1, -2]
