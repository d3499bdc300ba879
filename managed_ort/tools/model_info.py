"""ModelInfo: what a model's file says, without loading it."""

import collections
import math
from collections.abc import Mapping
from typing import Self

import attrs

from managed_ort._native.functions import decode
from managed_ort.errors import InvalidModelError
from managed_ort.loading.from_source import open_from_source
from managed_ort.loading.model_input import ModelLike
from managed_ort.loading.source import read_source
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description, ModelMetadata
from managed_ort.metadata.node import NodeMetadata
from managed_ort.model_file import tags
from managed_ort.model_file.declarations import description_of, opsets_of
from managed_ort.model_file.reader import ModelFile, Node, element_type_numbered, stored
from managed_ort.model_file.wire import DAMAGED, Blob, fields, parts, size_of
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
            constants.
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
    def read(cls, model: ModelLike, options: SessionOptions | None = None) -> Self:
        """Describe anything that `InferenceSession` takes, even a model that cannot be loaded.

        The weights are skipped, and the runtime is not started. Only a `.ort` file is opened in a
        session, with these `options`, since nothing else can read it.
        """
        options = session_options(options)
        with structure_of(model) as found:
            if isinstance(found, ModelFile):
                return cls._of(description_of(found), size_of(found.whole), **_contents(found))
        return cls._of(
            open_from_source(read_source(found, options), options).description, len(found)
        )

    @classmethod
    def _of(cls, description: Description, size: int, **contents: object) -> Self:
        return cls(
            input_metadata=description.inputs,
            output_metadata=description.outputs,
            overridable_initializer_metadata=description.initializers,
            model_metadata=description.model,
            file_bytes=size,
            **contents,  # type: ignore[arg-type]
        )

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(map(str, nodes.values()))
            for nodes in (self.input_metadata, self.output_metadata)
        )
        return f"<ModelInfo ({inputs}) -> ({outputs})>"


def _contents(model: ModelFile) -> dict[str, object]:
    if not parts(model.whole, tags.MODEL_GRAPH):  # as in some other protobuf message
        raise InvalidModelError(DAMAGED)
    model.graph.parse_all()
    operators, files = collections.Counter[bytes](), set[str]()
    parameters = weight_bytes = 0
    for part in model.walk():
        if isinstance(part, Node) and part.operator:
            operators[part.operator] += 1
        for message in part.tensors:
            tensor = stored(message)
            count, kind = _count(tensor.shape), element_type_numbered(tensor.element_type)
            parameters += count
            weight_bytes += kind.bytes_for(count) if kind.bits else _unsized_bytes(message)
            files.add(tensor.external.get("location", ""))
    made = [(name, node.operator) for node in model.graph.nodes() for name in node.outputs if name]
    return {
        "ir_version": model.ir_version,
        "opsets": FrozenMap(opsets_of(model.opsets)),
        "operators": FrozenMap((decode(name), count) for name, count in operators.most_common()),
        "parameter_count": parameters,
        "weight_bytes": weight_bytes,
        "external_files": tuple(sorted(files - {""})),
        "tensor_names": tuple(map(decode, model.graph.tensor_names())),
        "producers": FrozenMap((decode(name), decode(operator)) for name, operator in made),
    }


def _count(shape: tuple[int, ...]) -> int:
    if len(shape) > _MOST_DIMENSIONS or (count := math.prod(shape)) >= 2**63:
        raise InvalidModelError(DAMAGED)
    return count


def _unsized_bytes(tensor: Blob) -> int:
    """For strings, or a type from a later version of the format."""
    data = tags.TENSOR_STRINGS, *tags.TENSOR_PLAIN_DATA
    return sum(size_of(contents) for field, _, contents in fields(tensor) if field in data)
