"""Inspect and run the iris classifier that comes with the onnxruntime wheel."""

from importlib.metadata import distribution

import numpy as np

from managed_ort import InferenceSession

model = distribution("onnxruntime").locate_file("onnxruntime/datasets/logreg_iris.onnx")
flowers = np.array([[5.1, 3.5], [6.0, 2.2], [7.9, 3.8]], np.float32)  # sepal length and width

with InferenceSession(model) as session:
    for node in session.input_metadata.values():
        print("input ", node)
    for node in session.output_metadata.values():
        print("output", node)

    with session.run({"float_input": flowers}) as results:
        labels = results["label"].numpy()
        probabilities = results["probabilities"].to_python()

# A view keeps its memory alive, so `labels` is still valid.
for label, row in zip(labels, probabilities, strict=True):
    print(f"class {label}, probability {row[label]:.2f}")
