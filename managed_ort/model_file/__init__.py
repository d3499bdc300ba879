"""The ONNX file's own bytes, for the facts about a graph that the C API does not give."""
