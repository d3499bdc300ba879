"""An application for `.ci/run` to freeze. It uses what a freezer cannot see in the imports."""

import sys
from pathlib import Path

import managed_ort

with managed_ort.InferenceSession(sys.argv[1]) as session:
    (x,) = session.input_metadata.values()
    with session.run({x.name: managed_ort.OrtValue.empty(x.shape, "float32")}) as results:
        print(results[0].numpy().shape)
print(managed_ort.TensorElementType.BFLOAT16.dtype)
env = managed_ort.OrtEnv.instance()
assert env.library_path.is_relative_to(Path(sys.argv[0]).absolute().parent), env.library_path
print(*env.providers)
