"""One entry of the model cache: a folder with an optimised model, its weights and a manifest."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import attrs

from managed_ort._untyped import Reflected
from managed_ort.loading import fingerprints
from managed_ort.loading.fingerprints import Fingerprint
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.model_file.facts import Facts

MODEL, WEIGHTS, _MANIFEST = "model.onnx", "weights.bin", "manifest"
FORMAT = 3  # in each entry's name and checksum, so a change of layout only misses


class Manifest(NamedTuple):
    # The files that the entry was made from, by absolute path, and its own, by name.
    files: dict[str, Fingerprint]
    # The original model's, since optimising may refine shapes and drop initializers.
    description: Description
    facts: Facts

    @property
    def digests(self) -> dict[str, str | None]:
        return {name: fingerprint.digest for name, fingerprint in self.files.items()}


def read(entry: Path) -> Manifest:
    """Raises OSError or ValueError unless the manifest is whole, and this user's alone."""
    status = entry.lstat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(f"{entry} is not private to this user")
    checksum, _, body = (entry / _MANIFEST).read_bytes().partition(b"\n")
    if checksum != _checksum(body):
        raise ValueError("its manifest is damaged")
    files, (*groups, model, lifted), facts = json.loads(body)
    inputs, outputs, initializers = (
        FrozenMap((name, _node(node)) for name, node in group.items()) for group in groups
    )
    model["custom_metadata"] = FrozenMap(model["custom_metadata"])
    labels = FrozenMap((name, tuple(each)) for name, each in lifted.items())
    return Manifest(
        {name: Fingerprint(*fingerprint) for name, fingerprint in files.items()},
        Description(inputs, outputs, initializers, ModelMetadata(**model), labels),
        Facts(*facts),
    )


def write(entry: Path, manifest: Manifest) -> None:
    body = json.dumps(manifest, default=_plain).encode()
    descriptor, draft = tempfile.mkstemp(dir=entry)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(body) + b"\n" + body)
        Path(draft).replace(entry / _MANIFEST)
    finally:
        Path(draft).unlink(missing_ok=True)


def verify(entry: Path) -> Manifest:
    """The manifest, if every file in it still has the contents that it records."""
    manifest = read(entry)
    present = fingerprints.confirm(manifest.files, entry)
    if present != manifest.files:
        with contextlib.suppress(OSError):  # new stamps only spare the next start the hashing
            write(entry, manifest._replace(files=present))
    return manifest


def remove(entry: Path) -> None:
    """Files are unlinked and never rewritten, so a process that has mapped them is unharmed."""
    shutil.rmtree(entry, ignore_errors=True)


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(b"%d %b" % (FORMAT, body)).hexdigest().encode()


def _plain(value: Reflected) -> dict[str, Reflected]:
    return dict(value) if isinstance(value, FrozenMap) else attrs.asdict(value, recurse=False)


def _node(fields: dict[str, Reflected]) -> NodeMetadata:
    readers: dict[str, Reflected] = {
        "name": str,
        "value_type": OnnxValueType,
        "element_type": TensorElementType,
        "shape": tuple,
        "key_type": TensorElementType,
        "contained": _node,
    }
    return NodeMetadata(**{key: readers[key](v) for key, v in fields.items() if v is not None})
