"""Write the small models that the manual uses. Needs `pip install onnx`."""

import onnx
from make_decoder import toy_decoder

MODELS = {
    "model.onnx": """
        double_it (float[batch, 4] x) => (float[batch, 4] y) { y = Add(x, x) }""",
    "adaptable.onnx": """
        shifted (float[n] x, float[1] shift = {0}) => (float[n] y) { y = Add(x, shift) }""",
    "recurrent.onnx": """
        running_sum (float[4] x, float[4] state_in) => (float[4] state_out) {
            state_out = Add(state_in, x)
        }""",
}

for name, graph in MODELS.items():
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]>{graph}'), name)
CLASSIFIER = """
    <ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
    cat_or_dog (float[rows, 2] x) => (seq(map(string, float)) probabilities) {
        scores = Softmax(x)
        probabilities = ai.onnx.ml.ZipMap <classlabels_strings = ["cat", "dog"]> (scores)
    }"""
onnx.save(onnx.parser.parse_model(CLASSIFIER), "classifier.onnx")
onnx.save(toy_decoder(), "decoder.onnx")
