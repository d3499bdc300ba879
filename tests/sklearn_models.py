"""Models that scikit-learn trains and skl2onnx exports with its defaults, as bytes."""

import functools
import warnings

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

WORDS = [
    "the",
    "parcel",
    "came",
    "late",
    "early",
    "broken",
    "fine",
    "great",
    "poor",
    "service",
    "price",
    "refund",
    "thanks",
    "naïve",
]


def export(estimator, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(estimator, *arguments, **keywords).SerializeToString()


def flowers(rows):
    features = load_iris().data.astype(np.float32)
    return features[np.random.default_rng(0).integers(0, len(features), rows)]


@functools.cache
def iris(forest=False):
    estimator = (
        RandomForestClassifier(20, max_depth=5, random_state=0)
        if forest
        else LogisticRegression(max_iter=500)
    )
    return export(estimator.fit(*load_iris(return_X_y=True)), flowers(1))


def customers(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.uniform(18, 80, rows),
            "orders": random.integers(0, 40, rows),
            "home.city": pd.Categorical(random.choice(["Oslo", "Lima", "Köln"], rows)),
            "plan": random.choice(["free", "team"], rows),
            "review": [" ".join(random.choice(WORDS, 6)) for _ in range(rows)],
        }
    )


@functools.cache
def churn(reviews=True):
    """A pipeline over `customers`, with or without their free text, and its export."""
    from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType

    steps = [
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
        (StandardScaler(), ["orders"]),
        (OneHotEncoder(handle_unknown="ignore"), ["home.city", "plan"]),
        *[(TfidfVectorizer(), "review")] * reviews,
    ]
    frame = customers(300).drop(columns=[] if reviews else ["review"])
    labels = np.where(frame["age"] + frame["orders"] > 70, "stays", "leaves")
    pipeline = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    kinds = {"age": FloatTensorType, "orders": Int64TensorType}
    types = [(name, kinds.get(name, StringTensorType)([None, 1])) for name in frame]
    options = {TfidfVectorizer: {"locale": "C"}}  # the default needs en_US on the machine
    return pipeline, export(pipeline.fit(frame, labels), initial_types=types, options=options)


def official_feed(frame):
    """What the official binding needs in place of a table."""
    types = {"age": np.float32, "orders": np.int64}
    return {
        name.replace(".", "_"): frame[name].to_numpy(types.get(name, object)).reshape(-1, 1)
        for name in frame
    }
