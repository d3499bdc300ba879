"""The bytes that the runtime is given, when they are not those of the model's own file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from managed_ort._untyped import Array
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.model_file import edits, writer, zip_maps
from managed_ort.model_file.reader import ModelFile


class Rewrite(NamedTuple):
    """What to change. The bytes are made only for a load, and dropped after it."""

    added: list[bytes]
    lifts: dict[bytes, zip_maps.Lift]

    @classmethod
    def plan(cls, model: ModelFile, extra_outputs: Sequence[str], lifts: bool) -> "Rewrite | None":
        """The model's graph gains the extra outputs, so that its facts take them into account."""
        added = edits.add_outputs(model.graph, extra_outputs) if extra_outputs else []
        found = zip_maps.final_zip_maps(model.graph) if lifts else {}
        return cls(added, found) if added or found else None

    def apply(self, model: ModelFile, locations: dict[str, str]) -> Array:
        return writer.joined(edits.rewritten(model, self.added, self.lifts, locations))

    def as_declared(self, loaded: Description) -> Description:
        """A description in which a lifted output is a sequence of maps again."""
        lifts = self.lifts.values()
        return loaded._replace(
            outputs=FrozenMap({**loaded.outputs, **{e.declared.name: e.declared for e in lifts}}),
            lifted=FrozenMap((each.declared.name, each.labels) for each in lifts),
        )


def past_links(model: Path, locations: Sequence[str]) -> tuple[Path, dict[str, str]]:
    """A folder for a model's external data, and any new locations from there.

    In a hub's cache, the model and its data are links into one other folder. The runtime follows
    such links for a model that it opens by path, and for no other. This is the same rule.
    """
    own, linked = model.parent, Path(os.path.realpath(model)).parent
    files = {name: Path(os.path.realpath(own / name)) for name in locations}
    outside = [name for name, file in files.items() if not file.is_relative_to(own)]
    if not outside or any(
        Path(name).is_absolute() or not files[name].is_relative_to(linked) for name in outside
    ):
        return own, {}
    folder = Path(os.path.commonpath([file.parent for file in files.values()]))
    return folder, {name: file.relative_to(folder).as_posix() for name, file in files.items()}
