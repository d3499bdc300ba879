"""Changes to a graph's outputs: adding `extra_outputs`, and taking out a final ZipMap.

A ZipMap turns a classifier's scores into one map for each row, which is slow to build and to read.
When it is "lifted" out of the graph, the runtime returns the plain scores, and the result pairs
them with the labels.
"""

from collections.abc import Sequence
from typing import NamedTuple

from managed_ort._untyped import Array
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.model_file import edits, writer, zip_maps
from managed_ort.model_file.reader import ModelFile


class OutputEdits(NamedTuple):
    """A plan of what to change. It is small, since only `apply` copies the model."""

    added: list[bytes]  # the names of the tensors that become outputs
    lifts: dict[bytes, zip_maps.Lift]  # the ZipMaps to take out, by the name of their output

    def apply(self, model: ModelFile, new_locations: dict[str, str]) -> Array:
        """The bytes of the edited model, with its external files renamed as given."""
        return writer.joined(edits.rewritten(model, self.added, self.lifts, new_locations))

    def restore_declared_types(self, description: Description) -> Description:
        """Describe each lifted output as the sequence of maps that the user's model declares."""
        declared = {lift.declared.name: lift.declared for lift in self.lifts.values()}
        labels = {lift.declared.name: lift.labels for lift in self.lifts.values()}
        outputs = FrozenMap({**description.outputs, **declared})
        return description._replace(outputs=outputs, lifted=FrozenMap(labels))


def plan_output_edits(
    model: ModelFile, extra_outputs: Sequence[str], lift_zip_maps: bool
) -> OutputEdits | None:
    """Work out the edits, or return None if there is nothing to change.

    This also adds the extra outputs to `model.graph`, so that facts read later account for them.
    """
    added = edits.add_outputs(model.graph, extra_outputs) if extra_outputs else []
    lifts = zip_maps.final_zip_maps(model.graph) if lift_zip_maps and _has_zip_map(model) else {}
    return OutputEdits(added, lifts) if added or lifts else None


def _has_zip_map(model: ModelFile) -> bool:
    return any(node.operator.endswith(b".ZipMap") for node in model.graph.nodes(b"ZipMap"))
