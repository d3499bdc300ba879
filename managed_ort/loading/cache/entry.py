"""One entry of the cache: a folder with an optimised model, its weights and a manifest.

The manifest is a line with a checksum, followed by the JSON form of a `Manifest`.
"""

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
from managed_ort.graph.facts import Facts
from managed_ort.loading.fingerprints import Fingerprint, Fingerprints, confirm_unchanged
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType

MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "weights.bin"
OUTLINE_FILE = "outline"  # of the original model
_MANIFEST_FILE = "manifest"

# Raise this number whenever the contents of an entry change, including those of `Facts`. It is
# part of each entry's name and checksum, so an older entry is rebuilt and never misread.
FORMAT = 8


class Manifest(NamedTuple):
    """What an entry was made from, and what we knew of the original model.

    The optimised model cannot tell us the latter, since optimising refines shapes, drops
    initializers and replaces operators.
    """

    files: Fingerprints  # the source's files by absolute path, and the entry's own by name
    description: Description
    facts: Facts

    @property
    def source_files(self) -> Fingerprints:
        return {name: each for name, each in self.files.items() if Path(name).is_absolute()}

    @property
    def digests(self) -> dict[str, str | None]:
        return {name: fingerprint.digest for name, fingerprint in self.files.items()}


def read_manifest(entry: Path) -> Manifest:
    """Raises OSError or ValueError if it is damaged, or if another user could have written it."""
    status = entry.lstat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(f"{entry} is not private to this user")
    checksum, _, body = (entry / _MANIFEST_FILE).read_bytes().partition(b"\n")
    if checksum != _checksum(body):
        raise ValueError("its manifest is damaged")
    files, description, facts = json.loads(body)
    return Manifest(
        files={name: Fingerprint(*fingerprint) for name, fingerprint in files.items()},
        description=_description_from_json(description),
        facts=Facts(*facts),
    )


def write_manifest(entry: Path, manifest: Manifest) -> None:
    """Replace the manifest in one step, so that no reader sees half of one."""
    body = json.dumps(manifest, default=_to_json).encode()
    descriptor, draft = tempfile.mkstemp(dir=entry)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(body) + b"\n" + body)
        Path(draft).replace(entry / _MANIFEST_FILE)
    finally:
        Path(draft).unlink(missing_ok=True)


def verify_entry(entry: Path) -> Manifest:
    """Return the manifest, or raise unless every file in it still has the recorded contents."""
    manifest = read_manifest(entry)
    present = confirm_unchanged(manifest.files, entry)
    if present != manifest.files:
        # A file was touched but not changed. Saving its new `stat` spares the next start a hash.
        with contextlib.suppress(OSError):
            write_manifest(entry, manifest._replace(files=present))
    return manifest


def remove_entry(entry: Path) -> None:
    """Files are unlinked and never rewritten, so a process that has mapped them is unharmed."""
    shutil.rmtree(entry, ignore_errors=True)


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(b"%d %b" % (FORMAT, body)).hexdigest().encode()


def _to_json(value: Reflected) -> dict[str, Reflected]:
    """Convert what `json` does not know: a `FrozenMap` or an attrs record."""
    return dict(value) if isinstance(value, FrozenMap) else attrs.asdict(value, recurse=False)


def _description_from_json(saved: list[Reflected]) -> Description:
    inputs, outputs, initializers, metadata, lifted, rewrites, _fixed_inputs = saved
    metadata["custom_metadata"] = FrozenMap(metadata["custom_metadata"])
    return Description(
        inputs=_nodes_from_json(inputs),
        outputs=_nodes_from_json(outputs),
        initializers=_nodes_from_json(initializers),
        model=ModelMetadata(**metadata),
        lifted=FrozenMap((name, tuple(labels)) for name, labels in lifted.items()),
        rewrites=FrozenMap(rewrites),
    )


def _nodes_from_json(saved: dict[str, Reflected]) -> FrozenMap[NodeMetadata]:
    return FrozenMap((name, _node_from_json(node)) for name, node in saved.items())


def _node_from_json(saved: dict[str, Reflected]) -> NodeMetadata:
    converters: dict[str, Reflected] = {
        "name": str,
        "value_type": OnnxValueType,
        "element_type": TensorElementType,
        "shape": tuple,
        "key_type": TensorElementType,
        "contained": _node_from_json,
    }
    fields = {key: converters[key](value) for key, value in saved.items() if value is not None}
    return NodeMetadata(**fields)
