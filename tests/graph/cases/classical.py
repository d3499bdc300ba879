"""Cases for managed_ort/graph/operators/classical.py."""

import math

import numpy as np
from onnx import numpy_helper

from tests.graph.cases.common import FLOAT, case
from tests.graph.random_graphs import ML, MS, ROWS

STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def features(g):
    return g.x(g.pick(1, 2, 2, 2), 0)


def reals(g, count):
    return g.values([count], "f").tolist()


@case("TreeEnsembleClassifier TreeEnsembleRegressor", ML)
def forest(g, op):
    prefix = "class" if "Classifier" in op else "target"
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 1], "weights": [1.0, 2.0]}
    attributes = STUMP | {f"{prefix}_{name}": items for name, items in leaves.items()}
    if prefix == "target":
        return g.op(op, features(g), n_targets=2, **attributes)
    labels = g.pick({"classlabels_int64s": [4, 5]}, {"classlabels_strings": ["a", "b", "c"]})
    return g.op(op, features(g), outputs=2, **attributes, **labels)


@case("TreeEnsemble", ML)
def newer_forest(g, op):
    nodes = {"featureids": [0], "truenodeids": [0], "falsenodeids": [1], "trueleafs": [1]}
    nodes |= {"falseleafs": [1], "splits": numpy_helper.from_array(np.float32([0]))}
    nodes["modes"] = numpy_helper.from_array(np.uint8([0]))
    leaves = {"leaf_targetids": [0, 1], "leaf_weights": numpy_helper.from_array(np.float32([1, 2]))}
    named = {f"nodes_{name}": items for name, items in nodes.items()}
    return g.op(op, g.x(2, 0), n_targets=2, tree_roots=[0], **named, **leaves)


@case("LinearClassifier LinearRegressor", ML)
def linear(g, op):
    x = features(g)
    count = g.pick(1, 2, 3)
    weights = {"coefficients": reals(g, count * x.shape[-1]), "intercepts": reals(g, count)}
    if "Regressor" in op:
        return g.op(op, x, targets=count, **weights)
    return g.op(op, x, classlabels_ints=list(range(max(count, 2))), outputs=2, **weights)


@case("SVMClassifier SVMRegressor", ML)
def support_vectors(g, op):
    x = features(g)
    count = g.pick(2, 3, 4)
    kernel = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 3.0]}
    kernel["support_vectors"] = reals(g, count * x.shape[-1])
    if "Regressor" in op:
        return g.op(op, x, n_supports=count, coefficients=reals(g, count), rho=[0.5], **kernel)
    pairs = math.comb(count, 2)
    weights = {"coefficients": reals(g, count * (count - 1)), "rho": reals(g, pairs)}
    if g.chance(0.5):
        weights |= {"prob_a": reals(g, pairs), "prob_b": reals(g, pairs)}
    classes = {"classlabels_ints": list(range(count)), "vectors_per_class": [1] * count}
    return g.op(op, x, outputs=2, **kernel, **weights, **classes)


@case("Binarizer Imputer Normalizer Scaler ZipMap", ML)
def preprocess(g, op):
    x = features(g)
    width = x.shape[-1]
    attributes = {
        "Imputer": {"imputed_value_floats": reals(g, width), "replaced_value_float": math.nan},
        "Normalizer": {"norm": "L1"},
        "Scaler": {"offset": reals(g, width), "scale": reals(g, width)},
        "ZipMap": {"classlabels_int64s": list(range(width))},
    }
    return g.op(op, x, **attributes.get(op.rpartition(".")[2], {}))


@case("FeatureVectorizer", ML)
def join_features(g, op):
    x = features(g)
    return g.op(op, x, g.tensor([x.shape[0], 2]), inputdimensions=[x.shape[-1], 2])


@case("CategoryMapper LabelEncoder OneHotEncoder", ML)
def encode(g, op):
    attributes = {
        f"{ML}.CategoryMapper": {"cats_strings": ["a", "B"], "cats_int64s": [1, 2]},
        f"{ML}.LabelEncoder": {"keys_strings": ["a", "B"], "values_floats": [1.0, 2.0]},
        f"{ML}.OneHotEncoder": {"cats_strings": ["a", "B"]},
    }
    return g.op(op, g.x(dtype="O"), **attributes[op])


@case("ArrayFeatureExtractor", ML)
def extract_features(g, op):
    source = g.pick(g.x(), g.weight([4]))
    shape = g.pick([2], g.sizes(1), g.sizes(2))
    return g.op(op, source, g.tensor(shape, "i8", (0, source.shape[-1])))


@case("StringNormalizer")
def normalise_strings(g, op):
    stopwords = g.pick(None, None, ["a"])
    x = g.tensor(g.pick([ROWS], [1, ROWS]), "O")
    return g.op(op, x, case_change_action="LOWER", locale="C", stopwords=stopwords)


@case("TfIdfVectorizer")
@case("Tokenizer", MS)
def count_words(g, op):
    text = g.tensor(g.pick([ROWS], [ROWS, 1], [ROWS, 2]), "O", batched=1)
    tokens = g.op(f"{MS}.Tokenizer", text, mark=0, mincharnum=1, pad_value="#", separators=[" "])
    pool = {"pool_strings": ["a", g.pick("b", "b", "#"), "a", "b"], "ngram_counts": [0, 2]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
    table = g.op("Flatten", tokens)
    counts = g.op("TfIdfVectorizer", table, mode="TF", ngram_indexes=[0, 1, 2], **pool, **lengths)
    longest = g.op("Cast", g.size_of(tokens, -1), to=FLOAT)
    return [tokens, counts, g.op("Div", counts, longest)]
