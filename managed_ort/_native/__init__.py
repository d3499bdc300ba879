"""The ONNX Runtime C API, with no policy. The only package that imports ctypes."""
