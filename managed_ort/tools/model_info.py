"""ModelInfo: what a model's file says, without loading it."""

import collections
import math
from collections.abc import Mapping
from typing import Self

import attrs

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidModelError, clears_frames
from managed_ort.loading.from_source import open_from_source
from managed_ort.loading.model_input import ModelLike
from managed_ort.loading.source import read_source
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata
from managed_ort.model_file import tags
from managed_ort.model_file.declarations import description_of, opsets_of
from managed_ort.model_file.reader import ModelFile, Node, element_type_numbered, stored
from managed_ort.model_file.wire import DAMAGED, Blob, parts, size_of
from managed_ort.options.session import SessionOptions, session_options
from managed_ort.tools.inspecting import structure_of

_MOST_DIMENSIONS = 1024


@attrs.frozen(kw_only=True, repr=False)
class ModelInfo:
    """What a model's file says, as frozen plain data. Get one from `ModelInfo.read`.

    A `.ort` file gives only its metadata and size. The other fields are then None or empty.

    Attributes:
        input_metadata: Each input as the file declares it, by name.
        output_metadata: Each output as the file declares it. A session may infer more of its shape.
        overridable_initializer_metadata: The initializers that a run may replace.
        model_metadata: What the model says about itself.
        file_bytes: The size of the model's own file, without its external data.
        ir_version: The version of the file format.
        opsets: The version of each domain's operators, with `""` for the standard domain.
        operators: The number of nodes with each operator, commonest first, including those in
            subgraphs and functions. A name outside the standard domain starts with its domain, as
            `ai.onnx.ml.ZipMap` does.
        parameter_count: The number of elements in all stored tensors, which are initializers and
            constants, in subgraphs too. A sparse tensor counts its values and indices. Lists in
            attributes, such as a forest's trees, do not count.
        weight_bytes: The bytes that those elements take, whether they are in the file or external.
        external_files: The files of external data, as the model names them. They need not exist.
        tensor_names: What `extra_outputs` can name: the main graph's inputs, initializers and
            computed tensors.
        producers: The operator that makes each computed tensor of the main graph, in the order of
            its nodes.
    """

    input_metadata: Mapping[str, NodeMetadata]
    output_metadata: Mapping[str, NodeMetadata]
    overridable_initializer_metadata: Mapping[str, NodeMetadata]
    model_metadata: ModelMetadata
    file_bytes: int
    ir_version: int | None = None
    opsets: Mapping[str, int] = FrozenMap()
    operators: Mapping[str, int] = FrozenMap()
    parameter_count: int | None = None
    weight_bytes: int | None = None
    external_files: tuple[str, ...] = ()
    tensor_names: tuple[str, ...] = ()
    producers: Mapping[str, str] = FrozenMap()

    @classmethod
    @clears_frames
    def read(cls, model: ModelLike, options: SessionOptions | None = None) -> Self:
        """Describe a model without loading it, even one that the runtime cannot load.

        The weights are skipped, unless the model is a pipe or an `onnx.ModelProto`. The runtime is
        started only for a `.ort` file, which nothing else can read, so it is briefly opened in a
        session.

        Args:
            model: Anything that `InferenceSession` takes as a model.
            options: The options for that session. They do not matter for an ONNX file.

        Returns:
            Plain data. No file stays open, and there is nothing to close.

        Raises:
            ModelNotFoundError: There is no such file.
            InvalidModelError: The file is damaged, or is no model.

        Example:
            >>> info = ModelInfo.read("model.onnx")
            >>> info
            <ModelInfo (x: float32[batch, 4]) -> (y: float32[batch, 4])>
            >>> dict(info.operators)
            {'Add': 1}
        """
        options = session_options(options)
        with structure_of(model) as found:
            if isinstance(found, ModelFile):
                return cls._of_onnx_file(found)
        session = open_from_source(read_source(found, options), options)
        return cls._of_description(session.description, file_bytes=len(found))

    @classmethod
    def _of_description(cls, description: Description, file_bytes: int) -> Self:
        return cls(
            input_metadata=description.inputs,
            output_metadata=description.outputs,
            overridable_initializer_metadata=description.initializers,
            model_metadata=description.model,
            file_bytes=file_bytes,
        )

    @classmethod
    def _of_onnx_file(cls, model: ModelFile) -> Self:
        if not parts(model.whole, tags.MODEL_GRAPH):  # it is some other protobuf message
            raise InvalidModelError(DAMAGED)
        described = cls._of_description(description_of(model), size_of(model.whole))
        model.graph.parse_all()
        totals = _Totals(model)
        producers = {
            decode(name): decode(node.operator)
            for node in model.graph.nodes()
            for name in node.outputs
            if name
        }
        return attrs.evolve(
            described,
            ir_version=model.ir_version,
            opsets=FrozenMap(opsets_of(model.opsets)),
            operators=FrozenMap(totals.operators.most_common()),
            parameter_count=totals.parameters,
            weight_bytes=totals.weight_bytes,
            external_files=tuple(sorted(totals.external_files)),
            tensor_names=tuple(map(decode, model.graph.tensor_names())),
            producers=FrozenMap(producers),
        )

    def __repr__(self) -> str:
        inputs = ", ".join(map(str, self.input_metadata.values()))
        outputs = ", ".join(map(str, self.output_metadata.values()))
        return f"<ModelInfo ({inputs}) -> ({outputs})>"


class _Totals:
    """What one walk over all the graphs and functions of a model adds up."""

    def __init__(self, model: ModelFile) -> None:
        self.operators = collections.Counter[str]()
        self.parameters = 0
        self.weight_bytes = 0
        self.external_files: set[str] = set()
        for part in model.walk():
            if isinstance(part, Node) and part.operator:
                self.operators[decode(part.operator)] += 1
            for message in part.tensors:
                self._add_tensor(message)

    def _add_tensor(self, message: Blob) -> None:
        tensor = stored(message)
        count = _element_count(tensor.shape)
        element_type = element_type_numbered(tensor.element_type)
        self.parameters += count
        if element_type.bits:
            self.weight_bytes += element_type.bytes_for(count)
        else:  # strings, or a type from a later version of the format
            self.weight_bytes += _bytes_in_file(message)
        if location := tensor.external.get("location"):
            self.external_files.add(location)


def _element_count(shape: tuple[int, ...]) -> int:
    # The rank is checked first, since the product of a million sizes would take minutes.
    if len(shape) > _MOST_DIMENSIONS or math.prod(shape) >= 2**63:
        raise InvalidModelError(DAMAGED)
    return math.prod(shape)


def _bytes_in_file(tensor: Blob) -> int:
    return sum(map(size_of, parts(tensor, tags.TENSOR_STRINGS, *tags.TENSOR_PLAIN_DATA)))
