"""Graphs whose rows look independent, but which the runtime's optimiser or kernels mix.

Each is refused, and its harmless twin is proved and gives each row what a run of its own does.
"""

import io

import numpy as np
import onnx
import pytest

from managed_ort import InferenceSession, SessionOptions
from managed_ort.graph.proof import Proof, Prover, Refusal
from managed_ort.graph.reading import read_model
from managed_ort.model_file.outline import outline_of
from managed_ort.model_file.reader import ModelFile
from tests.graph.random_graphs import feed_of, run

ROWS = 3
HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1]> g'


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def verdict_on(model, arrays, axis=0):
    """From the outline, which is all that a session keeps of its graph."""
    outline = outline_of(ModelFile(io.BytesIO(model.SerializeToString())))
    feed = feed_of(arrays, dict.fromkeys(arrays, axis))
    return Prover(read_model(outline)).prove(feed, ["y"])


def assert_refused(reason, model, axis=0, **arrays):
    verdict = verdict_on(model, arrays, axis)
    assert isinstance(verdict, Refusal)
    assert reason in verdict.reason


def assert_proved(model, axis=0, **arrays):
    verdict = verdict_on(model, arrays, axis)
    assert isinstance(verdict, Proof), verdict
    options = SessionOptions(intra_op_threads=1, log_level="fatal")
    with InferenceSession(model.SerializeToString(), options) as session:
        merged = run(session, arrays)[0]
        for row, part in enumerate(np.split(merged, ROWS, verdict.outputs["y"].axis)):
            request = {name: array.take([row], axis) for name, array in arrays.items()}
            np.testing.assert_allclose(part, run(session, request)[0], rtol=1e-4, atol=1e-5)


# If the runtime believes that `h` has one row, this takes one softmax over the whole batch.
FLAT_SOFTMAX = """rest = Constant<value_ints = [-1]>()  back = Constant<value_ints = [-1, 4]>()
    n = Shape<end = 1>(h)  to = Concat<axis = 0>(n, rest)  flat = Reshape(h, to)
    p = Softmax(flat)  out = Reshape(p, back)"""
WITH_A_DECLARATION = {
    "in value_info": "(float[n, 4] x) => (y) <float[ROWS, 4] h> { h = Relu(x) BODY y = Neg(out) }",
    "as an output": "(float[n, 4] x) => (y, float[ROWS, 4] h) { h = Relu(x) BODY y = Neg(out) }",
    "as the input of a body": """(float[n, 4] x) => (y) <int64 once = {1}, bool yes = {1}> {
        y = Loop<body = b (int64 turn, bool on, float[ROWS, 4] h) => (more, out) {
            more = Identity(on) BODY
        }>(once, yes, x) }""",
    "in a body that reads it from outside": """(float[n, 4] x) => (y) <int64 once = {1}> {
        h = Relu(x)
        y = Loop<body = b (int64 turn, bool on, state) => (more, out) <float[ROWS, 4] h> {
            more = Identity(on) BODY
        }>(once, "", x) }""",
}


@pytest.mark.parametrize("place", WITH_A_DECLARATION)
def test_a_tensor_that_is_still_declared_with_one_row(place):
    text = WITH_A_DECLARATION[place].replace("BODY", FLAT_SOFTMAX)
    assert_refused("declares a shape for 'h'", parse(text.replace("ROWS", "1")), x=floats(ROWS, 4))
    assert_proved(parse(text.replace("ROWS", "n")), x=floats(ROWS, 4))


def test_an_output_that_no_node_reads_may_be_declared_with_one_row():
    assert_proved(parse("(float[n, 4] x) => (float[1, 4] y) { y = Neg(x) }"), x=floats(ROWS, 4))


# With `index` as a vector, axis 1 of `part` is the batch axis.
LOOP = """(float[2, n, 4] x) => (y) <int64 two = {2}, bool yes = {1}, bool[1] list = {1}> {
    y = Loop<body = b (TURN turn, bool on) => (more, out) {
        more = Identity(MORE)  index = Cast<to = 7>(INDEX)  part = Gather(x, index)
        p = Softmax<axis = 1>(part)  to = Constant<value_ints = [-1, 4]>()  out = Reshape(p, to)
    }>(two, yes) }"""


def loop(turn, more, index):
    return parse(LOOP.replace("TURN", turn).replace("MORE", more).replace("INDEX", index))


def test_a_loop_whose_turn_is_a_vector():
    x = floats(2, ROWS, 4)
    assert_refused("works along the batch axis", loop("int64[1]", "on", "turn"), axis=1, x=x)
    assert_proved(loop("int64", "on", "turn"), axis=1, x=x)


def test_a_loop_whose_condition_becomes_a_vector():
    x = floats(2, ROWS, 4)
    assert_refused("the shape of its condition", loop("int64", "list", "on"), axis=1, x=x)
    assert_proved(loop("int64", "yes", "on"), axis=1, x=x)
    assert_proved(loop("int64", "list", "turn"), axis=1, x=x)


def test_a_gather_whose_paired_axes_differ():
    text = """(int64[k, n, 1] at) => (y) <float[2, 2] table = {1, 2, 3, 4}> {
        y = GatherND<batch_dims = 1>(table, at) }"""
    assert_refused("unequal sizes", parse(text), axis=1, at=np.ones((1, 4, 1), np.int64))
    assert_proved(parse(text), axis=1, at=np.ones((2, ROWS, 1), np.int64))


def test_a_scale_of_the_weights_that_has_as_many_rows_as_the_batch():
    text = """(uint8[n, 1] x) => (y)
        <uint8[1, 3] w = {1, 2, 3}, float one = {1}, float[SHAPE] scale = {1, 2, 3}> {
        y = com.microsoft.MatMulIntegerToFloat(x, w, one, scale) }"""
    x = np.ones((ROWS, 1), np.uint8)
    assert_refused("does not have the same rows", parse(text.replace("SHAPE", "3, 1")), x=x)
    assert_proved(parse(text.replace("SHAPE", "3")), x=x)


def test_a_transform_of_complex_frames():
    model = parse("""(float[n, 16, parts] x) => (y) <int64 four = {4}> {
        y = STFT<onesided = 0>(x, four, "", four) }""")
    assert_refused("complex frames", model, x=floats(ROWS, 16, 2))
    assert_proved(model, x=floats(ROWS, 16, 1))


@pytest.mark.parametrize("width", [2, 5000], ids=["listed", "counted"])
@pytest.mark.parametrize("is_linear", [False, True])
def test_a_table_that_is_wider_than_its_support_vectors(width, is_linear):
    weights = str(floats(2 * width).round(2).tolist())
    vectors = f"support_vectors = {weights}, vectors_per_class = [1, 1], coefficients = [1.0, -1.0]"
    model = parse(f"""(float[n, width] x) => (y) {{ label, y = ai.onnx.ml.SVMClassifier<
        classlabels_ints = [0, 1], rho = [0.5], kernel_params = [1.0, 0.0, 1.0],
        {f"coefficients = {weights}" if is_linear else vectors}>(x) }}""")
    assert_refused("another row length", model, x=floats(ROWS, width + 1))
    assert_proved(model, x=floats(ROWS, width))


def test_two_classes_with_one_probit():
    text = """(float[n, 1] x) => (y) { label, y = ai.onnx.ml.LinearClassifier<coefficients = [1.0],
        intercepts = [0.0], classlabels_ints = [0, 1], post_transform = "TRANSFORM">(x) }"""
    assert_refused("unwritten", parse(text.replace("TRANSFORM", "PROBIT")), x=floats(ROWS, 1))
    assert_proved(parse(text.replace("TRANSFORM", "LOGISTIC")), x=floats(ROWS, 1))


@pytest.mark.parametrize("copies", [1, 5000])
def test_a_forest_whose_base_values_do_not_fit_its_classes(copies):
    def forest(classes, bases=(0.5,), labels=(0, 1)):
        return parse(f"""(float[n, 1] x) => (y) {{ label, y = ai.onnx.ml.TreeEnsembleClassifier<
            nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
            class_treeids = {[0, 0] * copies}, class_nodeids = {[1] * copies + [2] * copies},
            class_ids = {sorted(classes * copies)}, class_weights = {[0.5, -0.25] * copies},
            base_values = {list(bases)}, classlabels_int64s = {list(labels)}>(x) }}""")

    assert_refused("unwritten", forest([0, 1]), x=floats(ROWS, 1))
    assert_refused("more scores", forest([0, 0], [0.5, 0.5], labels=[0]), x=floats(ROWS, 1))
    assert_proved(forest([0, 0]), x=floats(ROWS, 1))


def test_counting_the_marks_around_an_empty_text():
    text = """(string[n] x) => (y) {
        tokens = com.microsoft.Tokenizer<mark = 1, mincharnum = 1, pad_value = "#",
            separators = [" "]>(x)
        y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
            max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0],
            pool_strings = ["WORD"]>(tokens) }"""
    x = np.array(["", "a b", "b"], object)
    assert_refused("TfIdfVectorizer", parse(text.replace("WORD", "\x02")), x=x)
    assert_proved(parse(text.replace("WORD", "b")), x=x)


def test_a_feature_with_a_negative_index():
    text = """(float[n, 4] x) => (y) <int64[2] at = {0, LAST}> {
        y = ai.onnx.ml.ArrayFeatureExtractor(x, at) }"""
    assert_refused("negative index", parse(text.replace("LAST", "-1")), x=floats(ROWS, 4))
    assert_proved(parse(text.replace("LAST", "3")), x=floats(ROWS, 4))


def test_a_slope_that_has_the_rows():
    text = """(float[n, 4] x) => (y) <float[1, 4] c = {-1, -2, -3, -4}> {
        h = PRelu(INPUTS) BODY y = Neg(out) }""".replace("BODY", FLAT_SOFTMAX)
    assert_refused("only in its slope", parse(text.replace("INPUTS", "c, x")), x=floats(ROWS, 4))
    assert_proved(parse(text.replace("INPUTS", "x, c")), x=floats(ROWS, 4))
