"""Public models give the official binding's outputs, plainly loaded and from the cache."""

import numpy as np
import pytest

from managed_ort._native import library
from tests import real_models
from tests.support import WARM, official

pytestmark = pytest.mark.network

MODELS = {
    "MiniLM": (real_models.minilm, real_models.minilm_feed(12, batch=2)),
    "MiniLM quantized": (
        lambda: real_models.minilm("onnx/model_quantized.onnx"),
        real_models.minilm_feed(),
    ),
    "Piper": (real_models.piper, real_models.piper_feed(12)),
    "Silero VAD": (real_models.silero, real_models.silero_feed()),
}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_metadata_match(name, open_model, tmp_path, caplog):
    find, feed = MODELS[name]
    wanted = official(find()).run(None, feed)
    folders = None, tmp_path, tmp_path
    plain, *cached = [open_model(find(), cache_dir=folder, rewrite=False) for folder in folders]
    # Before 1.31 the runtime cannot load the subgraph weights that it saves, so it loads plainly.
    assert "could not cache" not in caplog.text or library.load().release < (1, 31)
    for session in plain, *cached:
        assert session._description == plain._description
        for _ in range(WARM):
            for output, array in zip(session.run(feed), wanted, strict=True):
                np.testing.assert_allclose(output.numpy(), array, rtol=1e-4, atol=1e-5, strict=True)


def test_iris_gives_labels_and_probabilities(open_model):
    model = real_models.sample("logreg_iris.onnx")
    feed = {"float_input": np.array([[5.1, 3.5], [6.7, 3.0], [4.9, 2.4]], np.float32)}
    labels, probabilities = official(model).run(None, feed)
    session = open_model(model)
    for _ in range(WARM):
        with session.run(feed) as results:
            assert results["label"].numpy().tolist() == labels.tolist()
            assert results["probabilities"].to_python() == probabilities
            assert [row.as_map() for row in results[1].as_sequence()] == probabilities


def test_silero_streams_with_carried_state(open_model):
    feed, theirs = real_models.silero_feed(), official(real_models.silero())
    with open_model(real_models.silero()).prepare(feed, carry={"stateN": "state"}) as step:
        for chunk in real_models.audio_chunks(20):
            step.inputs["input"] = chunk
            step.run()
            speech, feed["state"] = theirs.run(None, feed | {"input": chunk})
            np.testing.assert_allclose(step.outputs["output"], speech, atol=1e-6)


def test_a_real_decoder_with_a_growing_cache_and_one_in_place(open_model):
    from tokenizers import Tokenizer

    from docs.examples.generate import generate

    tokenizer = Tokenizer.from_file(str(real_models.smollm2("tokenizer.json"))).compile()
    ours, theirs = open_model(real_models.decoder()), official(real_models.decoder())
    prompt = tokenizer.encode("The capital of France is").ids
    names = [name for name in ours.input_names if name.startswith("past")]
    tokens, new, caches = [], prompt, [np.zeros((1, 3, 0, 64), np.float32)] * len(names)
    for length in range(len(prompt), len(prompt) + 6):
        feed = {"input_ids": np.array([new]), "attention_mask": np.ones((1, length), np.int64)}
        feed |= zip(names, caches, strict=True)
        logits, *caches = [output.numpy() for output in ours.run(feed)]
        for got, wanted in zip([logits, *caches], theirs.run(None, feed), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
        tokens += (new := [int(logits.argmax())])
    assert list(generate(ours, prompt, capacity=len(prompt) + 5)) == tokens
    assert tokenizer.decode(tokens).startswith(" Paris")
