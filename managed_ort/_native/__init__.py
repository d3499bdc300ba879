"""The ONNX Runtime C API. This is the only package that imports ctypes.

- `library.py` loads the shared library.
- `functions.py` says how a C function is declared and called, and `api.py` declares each one.
- `handles.py` releases native objects.
- `call.py` runs a model, and `tensors.py`, `strings.py`, `sequences.py` and `sparse.py` make and
  read values.

A parameter named `code` is an element type, as its number in the C API.
"""
