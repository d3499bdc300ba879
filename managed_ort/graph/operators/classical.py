"""The operators of classical machine learning, which take a row of features or of text each."""

from collections.abc import Sequence

import attrs

from managed_ort.graph.call import ALONG_BATCH, Call
from managed_ort.graph.operators.family import MICROSOFT, ML, Family
from managed_ort.graph.sizes import Size, UnknownError, product
from managed_ort.graph.solver import unknown_size
from managed_ort.graph.tensors import Tensor
from managed_ort.graph.values import Padded, Value
from managed_ort.metadata.element_types import TensorElementType

FAMILY = Family()

_UNWRITTEN = "may leave the second of its two scores unwritten"
_START_AND_END_MARKS = "\x02", "\x03"


def _rows(call: Call, position: int = 0) -> Size:
    """The number of samples in a table of features. A vector is one sample."""
    x = call.data(position)
    if x.rank not in (1, 2):
        raise UnknownError("reads neither a table nor a vector")
    call.works_along(x, [-1])
    return x.sizes[0] if x.rank == 2 else 1


def _labels(call: Call, *attributes: str) -> tuple[TensorElementType, int]:
    """The type and the number of the items in whichever of these lists a node has."""
    for name in attributes:
        items = call.node.attributes.get(name)
        if isinstance(items, tuple) and items:
            is_text = isinstance(items[0], str)
            return TensorElementType.STRING if is_text else TensorElementType.INT64, len(items)
    raise UnknownError("has no labels")


def _length(call: Call, attribute: str) -> int:
    """The number of floats in a list, or in the empty tensor that an outline has in its place."""
    items = call.node.attributes.get(attribute)
    return items.size if isinstance(items, Tensor) else len(call.node.reals(attribute) or ())


def _classified(call: Call, label_type: TensorElementType, scores: int) -> Sequence[Value]:
    rows = _rows(call)
    if scores == 2 and call.node.text("post_transform", "NONE") == "PROBIT":
        call.refuse(_UNWRITTEN)
    return Value(label_type, (rows,)), Value(TensorElementType.FLOAT, (rows, scores))


@FAMILY.rule("TreeEnsembleClassifier", domain=ML)
def _tree_classifier(call: Call) -> Sequence[Value]:
    label_type, classes = _labels(call, "classlabels_strings", "classlabels_int64s")
    bases = _length(call, "base_values") or _length(call, "base_values_as_tensor")
    call.require(bases <= classes, "writes more scores than a row has room for")
    if classes == 2 and bases == 1:
        # The runtime derives the second score from the first only if no leaf has its own.
        call.require(len(set(call.node.integers("class_ids") or ())) == 1, _UNWRITTEN)
    return _classified(call, label_type, classes)


@FAMILY.rule("LinearClassifier", domain=ML)
def _linear_classifier(call: Call) -> Sequence[Value]:
    label_type, classes = _labels(call, "classlabels_strings", "classlabels_ints")
    scores = len(call.node.reals("intercepts") or ())
    return _classified(call, label_type, 2 if scores == 1 and classes == 2 else scores)


@FAMILY.rule("SVMClassifier", domain=ML)
def _svm_classifier(call: Call) -> Sequence[Value]:
    label_type, classes = _labels(call, "classlabels_strings", "classlabels_ints")
    vectors = sum(call.node.integers("vectors_per_class") or ())
    weights = _length(call, "support_vectors" if vectors else "coefficients")
    # Runtime 1.24 cuts the table into rows of its own width, whatever width the table has.
    width = weights // (vectors or classes)
    call.require(call.solver.equal(call.shared(0).sizes[-1], width), "has another row length")
    if vectors and not call.node.reals("prob_a"):
        return _classified(call, label_type, max(classes * (classes - 1) // 2, 2))  # for each pair
    return _classified(call, label_type, classes)


@FAMILY.rule("LinearRegressor SVMRegressor TreeEnsembleRegressor", domain=ML)
def _regressor(call: Call) -> Value:
    targets = call.node.integer("n_targets", call.node.integer("targets", 1))
    return Value(TensorElementType.FLOAT, (_rows(call), targets))


@FAMILY.rule("TreeEnsemble", domain=ML)
def _tree_ensemble(call: Call) -> Value:
    return Value(call.shared(0).element_type, (_rows(call), call.node.integer("n_targets")))


@FAMILY.rule("Normalizer Scaler", domain=ML)
def _rescale_features(call: Call) -> Value:
    _rows(call)
    return Value(TensorElementType.FLOAT, call.shared(0).sizes)


@FAMILY.rule("Imputer", domain=ML)
def _impute(call: Call) -> Value:
    _rows(call)
    return Value(call.shared(0).element_type, call.shared(0).sizes)


@FAMILY.rule("ZipMap", domain=ML)
def _zip_map(call: Call) -> Value:
    """Its maps stand for the table of scores, which is what a session gives in their place."""
    return Value(TensorElementType.FLOAT, (_rows(call), call.shared(0).sizes[-1]))


@FAMILY.rule("FeatureVectorizer", domain=ML)
def _join_features(call: Call) -> Value:
    call.rows_along(dict.fromkeys(call.positions, 0))
    rows = [_rows(call, position) for position in call.positions]
    width = sum(call.node.integers("inputdimensions") or ())
    return Value(TensorElementType.FLOAT, (rows[0], width))


@FAMILY.rule("Binarizer", domain=ML)
def _binarize(call: Call) -> Value:
    x = call.data(0)
    return Value(x.element_type, x.shape)


@FAMILY.rule("CategoryMapper LabelEncoder", domain=ML)
def _encode_labels(call: Call) -> Value:
    x = call.data(0)
    attributes = call.node.attributes
    if "values_tensor" in attributes:
        return Value(call.node.tensor("values_tensor").element_type, x.shape)
    if "values_floats" in attributes:
        return Value(TensorElementType.FLOAT, x.shape)
    if "values_strings" in attributes:
        return Value(TensorElementType.STRING, x.shape)
    if "values_int64s" in attributes or x.element_type is TensorElementType.STRING:
        return Value(TensorElementType.INT64, x.shape)
    return Value(TensorElementType.STRING, x.shape)


@FAMILY.rule("OneHotEncoder", domain=ML)
def _encode_one_hot(call: Call) -> Value:
    _, categories = _labels(call, "cats_strings", "cats_int64s")
    return Value(TensorElementType.FLOAT, (*call.data(0).sizes, categories))


@FAMILY.rule("ArrayFeatureExtractor", domain=ML)
def _extract_features(call: Call) -> Value:
    x = call.data(0)
    indices = call.regroups(1)
    call.works_along(x, [-1])
    if x.axis is not None and indices.elements is not None:
        # On runtime 1.24, a negative index counts back into the row before.
        are_forward = all(call.solver.at_most(0, index) for index in indices.elements.flat)
        call.require(are_forward, "has a negative index")
    leading = x.sizes[:-1] or (1,)
    result = Value(x.element_type, (*leading, product(indices.sizes)))
    if indices.axis is None:
        return result
    # The indices are flattened, which is how classifiers look up the label of each row.
    return attrs.evolve(result, outer=product(indices.sizes[: indices.axis]) * indices.outer)


@FAMILY.rule("StringNormalizer", sized_by=None)
def _normalize_strings(call: Call) -> Value:
    if call.node.texts("stopwords"):
        raise UnknownError("drops each string that is a stop word")
    x = call.data(0)
    call.require(x.axis in (None, x.rank - 1), ALONG_BATCH)  # it takes no more than one vector
    if not call.solver.expects(call.solver.at_most(1, product(x.sizes))):
        raise UnknownError("gives one empty string for an empty input")
    return Value(x.element_type, x.sizes)


@FAMILY.rule("Tokenizer", domain=MICROSOFT, sized_by=None)
def _tokenize(call: Call) -> Value:
    x = call.data(0)
    # A row without tokens gets its marks only if another row has a token.
    marks = _START_AND_END_MARKS if call.node.integer("mark") else ()
    padding = Padded(frozenset([call.node.text("pad_value"), *marks]))
    return Value(x.element_type, (*x.sizes, unknown_size()), tie=padding)


@FAMILY.rule("TfIdfVectorizer")
def _count_ngrams(call: Call) -> Value:
    padding = call.shared(0).tie
    words = call.node.texts("pool_strings") or ()
    ignores_padding = isinstance(padding, Padded) and padding.texts.isdisjoint(words)
    tokens = call.data(0, may_be_tied=ignores_padding)
    call.works_along(tokens, [-1])
    columns = max(call.node.integers("ngram_indexes") or ()) + 1
    return Value(TensorElementType.FLOAT, (*tokens.sizes[:-1], columns))
