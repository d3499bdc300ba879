"""From the arrays, lists, tables and DLPack tensors that users have to ONNX values."""
