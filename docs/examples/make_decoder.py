"""Put an ONNX decoder together from the weights of a Llama-style model.

    python make_decoder.py FOLDER smollm2.onnx

FOLDER has the `config.json` and `model.safetensors` of HuggingFaceTB/SmolLM2-135M-Instruct.
The decoder takes `input_ids`, `attention_mask` and `past.*`. It gives `logits` for the last token,
and `present.*`. Needs `pip install onnx`.
"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

POSITIONS = 2048


def read_safetensors(path):
    """The tensors of a file that has only bfloat16 ones."""
    data = np.fromfile(path, np.uint8)
    start = 8 + int(data[:8].view("<u8")[0])
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .view(ml_dtypes.bfloat16)
        .reshape(entry["shape"])
        for name, entry in json.loads(data[8:start].tobytes()).items()
        if name != "__metadata__"
    }


def decoder(config, weight):
    """`weight(name, shape)` gives each of the model's tensors."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head = width // heads
    nodes, constants, pasts, presents = [], [], [], []

    def constant(array):
        constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name

    def apply(operator, *inputs, outputs=(), **attributes):
        names = [f"value{len(nodes)}", *outputs]
        nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def project(x, name, rows, columns):
        matrix = weight(f"{name}_proj.weight", (rows, columns)).astype(np.float32)
        return apply("MatMul", x, constant(matrix.T))

    def normalise(x, name):
        scale = constant(weight(f"{name}.weight", (width,)).astype(np.float32))
        return apply("RMSNormalization", x, scale, epsilon=config["rms_norm_eps"])

    angles = np.outer(np.arange(POSITIONS), config["rope_theta"] ** -(np.arange(0, head, 2) / head))
    rotation = [constant(part(angles).astype(np.float32)) for part in (np.cos, np.sin)]
    length = apply("ReduceSum", "attention_mask", constant(np.array([1])), keepdims=0)
    last = apply("Cast", apply("Sub", length, constant(np.array(1))), to=TensorProto.INT32)
    total = apply("Cast", apply("Shape", "attention_mask", start=1), to=TensorProto.INT32)
    words = weight("model.embed_tokens.weight", (config["vocab_size"], width))
    embedding = constant(words.astype(np.float32))
    x = apply("Gather", embedding, "input_ids")
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        pasts += [f"past.{number}.key", f"past.{number}.value"]
        presents += [f"present.{number}.key", f"present.{number}.value"]
        h = normalise(x, f"{layer}.input_layernorm")
        sizes = {"q": width, "k": shared_heads * head, "v": shared_heads * head}
        qkv = [project(h, f"{layer}.self_attn.{name}", rows, width) for name, rows in sizes.items()]
        h = apply(
            "GroupQueryAttention",
            *(*qkv, *pasts[-2:], last, total, *rotation),
            outputs=presents[-2:],
            domain="com.microsoft",
            num_heads=heads,
            kv_num_heads=shared_heads,
            do_rotary=1,
        )
        x = apply("Add", x, project(h, f"{layer}.self_attn.o", width, width))
        h = normalise(x, f"{layer}.post_attention_layernorm")
        gate, up = (project(h, f"{layer}.mlp.{name}", inner, width) for name in ("gate", "up"))
        h = apply("Mul", apply("Mul", gate, apply("Sigmoid", gate)), up)
        x = apply("Add", x, project(h, f"{layer}.mlp.down", width, inner))
    x = normalise(apply("Gather", x, constant(np.array(-1)), axis=1), "model.norm")
    nodes.append(helper.make_node("Gemm", [x, embedding], ["logits"], transB=1))

    def caches(names, length):
        shape = ["batch", shared_heads, length, head]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"]),
        helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *caches(pasts, "past"),
    ]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(words)])
    outputs = [logits, *caches(presents, "present")]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def toy_decoder():
    """The same graph at a toy's size, with random weights."""
    sizes = {"hidden_size": 64, "intermediate_size": 32, "vocab_size": 50, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = sizes | heads | {"rms_norm_eps": 1e-5, "rope_theta": 1e4}
    random = np.random.RandomState(0)
    return decoder(config, lambda _, shape: random.standard_normal(shape) / 2)


def convert(config_file, weights_file, destination):
    weights = read_safetensors(weights_file)
    model = decoder(json.loads(Path(config_file).read_text()), lambda name, _: weights[name])
    onnx.save(model, destination)


if __name__ == "__main__":
    folder, destination = sys.argv[1:]
    convert(Path(folder, "config.json"), Path(folder, "model.safetensors"), destination)
