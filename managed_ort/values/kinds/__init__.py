"""What an owner holds for each kind of ONNX value, and how each kind is made and read."""
