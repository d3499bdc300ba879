"""Public models are rewritten, and still give the official binding's outputs."""

from functools import partial

import numpy as np
import pytest

from tests import real_models
from tests.rewrites.support import needs_x86_64
from tests.support import official

pytestmark = [pytest.mark.network, needs_x86_64]


def silero_feed():
    return real_models.silero_feed() | {"input": real_models.audio_chunks(1)[0]}


def magika_feed():
    """Noise, and a file of one line, whose padding makes a normalisation amplify rounding."""
    feed = real_models.magika_feed(2)
    feed["bytes"][1, 12:-12] = 256
    return feed


MODELS = {
    "faster-whisper's VAD": (
        real_models.faster_whisper_vad,
        partial(real_models.faster_whisper_vad_feed, 20),
        {"conv_1d_as_matmul"},
    ),
    "Magika": (
        real_models.magika,
        magika_feed,
        {"one_hot", "gelu", "winograd"},
    ),
    "PP-OCRv4 recognition": (
        partial(real_models.pp_ocr, "recognition"),
        partial(real_models.pp_ocr_feed, 48, 160),
        {"hard_swish", "scale_and_shift"},
    ),
    "PP-OCRv4 detection": (
        partial(real_models.pp_ocr, "detection"),
        partial(real_models.page_feed, 160),
        {"hard_swish", "scale_and_shift"},
    ),
    "PP-OCR direction": (
        partial(real_models.pp_ocr, "direction"),
        partial(real_models.pp_ocr_feed, 48, 192),
        {"hard_swish"},
    ),
    "Silero VAD": (real_models.silero, silero_feed, {"conv_1d_as_2d"}),
    "Piper": (real_models.piper, partial(real_models.piper_feed, 12), {"conv_1d_as_2d"}),
    "MiniLM": (real_models.minilm, real_models.minilm_feed, set()),
}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_are_close_and_without_rewrites_identical(name, open_model, tmp_path):
    find, make_feed, rules = MODELS[name]
    feed = make_feed()
    expected = official(find(), intra_op_num_threads=1).run(None, feed)
    original = open_model(find(), rewrite=False)
    for result, array in zip(original.run(feed), expected, strict=True):
        np.testing.assert_array_equal(result, array)

    tolerance = real_models.PIPER_TOLERANCE if name == "Piper" else 1e-4
    for folder in None, tmp_path:
        session = open_model(find(), cache_dir=folder)
        assert set(session.rewrites) == rules
        assert session.input_metadata == original.input_metadata
        assert session.output_metadata == original.output_metadata
        assert session.model_metadata == original.model_metadata
        for result, array in zip(session.run(feed), expected, strict=True):
            np.testing.assert_allclose(result, array, rtol=0, atol=tolerance * abs(array).max())
