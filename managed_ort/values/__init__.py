"""ONNX values, and the objects that own them.

Start with the three classes of the object model:

- `ort_value.py`: `OrtValue` owns one value of any kind.
- `tensor.py`: `OrtValueTensor` takes over a numeric tensor, and knows its element type.
- `collection.py`: `NativeOrtValueCollectionOwner` takes over a sequence or a map.

A run returns `RunResults` (`results.py`), which own one `DisposableNamedOnnxValue` (`named.py`) for
each output. `owner.py` has the closing, moving and borrowing that all of these share.

What an owner holds is called its payload. `kinds/` has the payload for each kind of value, and
`conversion/` makes payloads from users' data.
"""
