"""The bytes of an ONNX file: one reader, one writer, and the edits that loading makes.

`wire.py` knows protobuf, and `tags.py` the fields of onnx.proto. `reader.py` skims a model quickly
enough for every open. `graph/` builds a full model of the nodes on the same parts.
"""
