"""What real exporters write is proved, and each proof gives the shapes that the runtime does."""

import io
import warnings

import numpy as np
import pytest
from sklearn.utils import all_estimators

from managed_ort import InferenceSession, SessionOptions
from managed_ort.graph.proof import Refusal, prover_for
from managed_ort.loading.loader import open_model
from tests import real_models, sklearn_models
from tests.graph.random_graphs import feed_of, run

pytestmark = [pytest.mark.network, pytest.mark.slow]


def prover_of(model):
    session, _ = open_model(
        model, SessionOptions(graph_optimization="disabled", intra_op_threads=1)
    )
    return prover_for(session.outline, session.description), list(session.description.outputs)


def check(model, *feeds, axes=None):
    """Proves the model for each feed, and returns how many analyses that took."""
    prover, outputs = prover_of(model)
    with InferenceSession(model, SessionOptions(intra_op_threads=1)) as session:
        for arrays in feeds:
            feed = feed_of(arrays, axes or dict.fromkeys(arrays, 0))
            verdict = prover.prove(feed, outputs)
            assert not isinstance(verdict, Refusal), verdict.reason
            layouts = verdict.outputs.values()
            assert None not in [layout.axis for layout in layouts]
            shapes = [array.shape for array in run(session, arrays)]
            assert [layout.shape(feed) for layout in layouts] == shapes
    return prover.analyses


def test_minilm():
    feeds = [real_models.minilm_feed(tokens, batch=2) for tokens in (9, 1, 40)]
    assert check(real_models.minilm(), *feeds) == 1


def test_minilm_with_the_runtimes_fused_operators():
    with warnings.catch_warnings(action="ignore"):
        from onnxruntime.transformers.optimizer import optimize_model

        fused = optimize_model(str(real_models.minilm()), "bert", 12, 384, opt_level=0).model
    assert {"Attention", "SkipLayerNormalization"} <= {node.op_type for node in fused.graph.node}
    check(fused.SerializeToString(), real_models.minilm_feed(batch=2))


def test_quantised_minilm_has_axes_but_no_proof():
    prover, outputs = prover_of(real_models.minilm("onnx/model_quantized.onnx"))
    arrays = real_models.minilm_feed(9, batch=2)
    feed = feed_of(arrays, dict.fromkeys(arrays, 0))
    assert "takes its scale from the whole batch" in prover.prove(feed, outputs).reason
    [layout] = prover.prove(feed, outputs, assume_independent=True).outputs.values()
    assert (layout.axis, layout.shape(feed)) == (0, (2, 9, 384))


def decoder_feeds(ids, caches, heads):
    """Two prompts and three steps, each of another length."""
    for new, past in (5, 0), (8, 0), (1, 5), (1, 6), (1, 30):
        yield {
            **dict.fromkeys(ids, np.ones((2, new), np.int64)),
            "attention_mask": np.ones((2, past + new), np.int64),
            **dict.fromkeys(caches, np.zeros((2, heads, past, 64), np.float32)),
        }


def test_smollm2():
    caches = [f"past.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    assert check(real_models.decoder(), *decoder_feeds(["input_ids"], caches, heads=3)) <= 2


def test_optimums_distilgpt2():
    caches = [f"past_key_values.{n}.{kind}" for n in range(6) for kind in ("key", "value")]
    feeds = decoder_feeds(["input_ids", "position_ids"], caches, heads=12)
    assert check(real_models.distilgpt2(), *feeds) == 1


def test_silero():
    wide = real_models.silero_feed()
    narrow = wide | {"input": np.zeros((1, 288), np.float32), "sr": np.array(8000)}
    assert check(real_models.silero(), wide, narrow, wide, axes={"input": 0, "state": 1}) == 2


def test_magika():
    check(real_models.magika(), real_models.magika_feed(2))


@pytest.mark.parametrize(
    ("stage", "height"), [("detection", 64), ("direction", 48), ("recognition", 48)]
)
def test_pp_ocr(stage, height):
    feeds = [real_models.pp_ocr_feed(height, width, batch=2) for width in (192, 96)]
    assert check(real_models.pp_ocr(stage), *feeds) == 1


def test_models_that_must_not_merge():
    for model, arrays, reason in [
        (real_models.piper(), real_models.piper_feed(), "is random"),
        (real_models.faster_whisper_vad(), real_models.faster_whisper_vad_feed(2), "LSTM"),
    ]:
        prover, outputs = prover_of(model)
        axes = dict.fromkeys(arrays.keys() & {"input", "input_lengths"}, 0)
        assert reason in prover.prove(feed_of(arrays, axes), outputs).reason


@pytest.mark.extra_packages
def test_a_resnet_and_attention_from_pytorch():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
            self.block = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8))
            self.attention = nn.MultiheadAttention(8, 2)  # which folds the rows in with the heads

        def forward(self, x):
            x = self.stem(x)
            x = (x + self.block(x)).relu().flatten(2).permute(2, 0, 1)
            return self.attention(x, x, x)[0].mean(0)

    file = io.BytesIO()
    names = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Network().eval(), torch.ones(1, 3, 16, 16), file, dynamo=False, **names)
    check(file.getvalue(), {"x": np.ones((3, 3, 16, 16), np.float32)})


def test_a_scikit_learn_pipeline_with_text():
    check(sklearn_models.churn()[1], sklearn_models.official_feed(sklearn_models.customers(3)))


@pytest.mark.parametrize(
    "name",
    [
        *("AdaBoostClassifier", "GaussianNB", "GaussianProcessRegressor", "KMeans"),
        *("GradientBoostingClassifier", "KNeighborsClassifier", "LogisticRegression", "PCA"),
        *("MLPClassifier", "QuadraticDiscriminantAnalysis", "RandomForestClassifier", "SVC"),
    ],
)
def test_scikit_learn_estimators(name):
    features = sklearn_models.flowers(60)
    with warnings.catch_warnings(action="ignore"):
        estimator = dict(all_estimators())[name]().fit(features, np.arange(60) % 3)
    check(sklearn_models.export(estimator, features[:1]), {"X": features[:4]})
