import io

import pytest

from managed_ort.model_file.reader import ModelFile
from managed_ort.model_file.text_steps import keeps_shapes_fixed
from tests import models

TOKENS = "t = com.microsoft.Tokenizer(x)"


@pytest.mark.parametrize(
    ("body", "fixed"),
    [
        ('y = StringNormalizer<case_change_action = "LOWER">(x)', True),
        ('y = StringNormalizer<stopwords = ["the"]>(x)', False),
        (f"{TOKENS} y = TfIdfVectorizer(t)", True),
        (f"{TOKENS} f = Flatten(t) y = TfIdfVectorizer(f)", True),
        (f"{TOKENS} f = Flatten<axis = 2>(t) y = TfIdfVectorizer(f)", False),
        (f"{TOKENS} c = TfIdfVectorizer(t) y = Shape(t)", False),
        (f"{TOKENS} y = Flatten(t)", False),
        ("y = com.microsoft.Tokenizer(x)", False),
        ("y = Unique(x)", False),
    ],
)
def test_only_a_step_whose_shapes_never_show_is_passed(body, fixed):
    graph = ModelFile(io.BytesIO(models.parse(f"(string[n] x) => (y) {{{body}}}"))).graph
    assert keeps_shapes_fixed(next(graph.nodes()), graph) is fixed
