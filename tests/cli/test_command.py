import json
import os
import re
import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from managed_ort import InferenceSession
from managed_ort.cli.main import main
from tests import models, real_models
from tests.models import floats, node, tensor
from tests.support import linux_only

HOSTILE = "y\x1b[2J\x9b\n\u202e"


def test_devices(command):
    assert "CPUExecutionProvider:0" in command("devices")
    report = json.loads(command("devices --json"))
    assert Path(report["library"]).exists()
    assert report["devices"][0]["provider"] == "CPUExecutionProvider" in report["providers"]


@pytest.mark.parametrize("given", ["a=a=1.npy --input b=b.npy", "both.npz", "both.json"])
def test_run_summarises(command, given):
    printed = command(f"run two.onnx --threads 1 --provider cpu --input {given}")
    assert printed == "sum: float32[2] = 6.0 9.0\ndifference: float32[2] = 4.0 5.0\n"


def test_run_saves_and_a_failed_run_leaves_the_file_whole(command):
    command("run two.onnx --input both.npz --output out.npz")
    before = set(Path().iterdir())
    command("run two.onnx --input a=b.npy --output out.npz", code=1)
    assert set(Path().iterdir()) == before
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {
            "sum": [6, 9],
            "difference": [4, 5],
        }


@pytest.mark.parametrize(
    ("declared", "given", "saved"),
    [
        (models.tensor_type(TensorProto.BFLOAT16), [1.5], {"x": [1.5]}),
        (models.tensor_type(models.STRING), ["é"], {"x": ["é"]}),
        (models.sequence_type(), [[1], [2, 3]], {"x/0": [1], "x/1": [2, 3]}),
        (models.map_type(), {"7": 2}, {"x/keys": [7], "x/values": [2]}),
        (models.sequence_type(models.map_type()), [{"7": 2}], {"x/keys": [7], "x/values": [[2]]}),
        (helper.make_optional_type_proto(models.tensor_type()), None, {}),
    ],
)
def test_every_kind_of_result_is_shown_and_saved_without_pickle(command, declared, given, saved):
    Path("m.onnx").write_bytes(models.pass_through(declared))
    Path("x.json").write_text(json.dumps(given))
    assert command("run m.onnx --input x=x.json").startswith("x: ")
    command("run m.onnx --input x=x.json --output out.npz")
    with np.load("out.npz") as archive:
        assert {name: archive[name].tolist() for name in archive} == saved
    assert command("run m.onnx --input out.npz") == command("run m.onnx --input x=x.json")


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("", 2, "COMMAND"),
        ("bench two.onnx --dim n", 2, "dimension"),
        ("bench two.onnx --dim m=2", 1, "unknown dimension 'm'"),
        ("bench two.onnx --dim n=99999999999", 1, "too large"),
        ("bench two.onnx --shape a=1,-2", 2, "shape"),
        ("bench two.onnx --shape A=2", 1, "did you mean 'a'"),
        ("bench two.onnx --shape a=2 --input a=b.npy", 1, "both --shape and --input"),
        ("compare two.onnx", 1, "--provider-b"),
        ("compare two.onnx two.onnx --atol -1", 2, "tolerance"),
        ("compare two.onnx counter.onnx", 1, "the second model: missing input"),
        ("run two.onnx --tensor summ", 1, "did you mean 'sum'"),
        ("run two.onnx --input a=1,2", 1, "not a file, nor JSON"),
        ("run counter.onnx --input steps=1.9", 1, "1.9 does not fit int64"),
        ("run two.onnx --custom-ops absent.so", 1, "absent.so"),
        ("inspect absent.onnx", 1, "absent.onnx"),
        ("inspect both.json", 1, "not an ONNX model"),
        ("inspect two.onnx --provider cdua", 1, "did you mean 'cuda'"),
        ("inspect two.onnx --device npu", 1, "no device"),
        ("run two.onnx", 1, "missing inputs"),
        ("run two.onnx --input b.npy", 1, "which input"),
        ("run two.onnx --input A=b.npy", 1, "did you mean 'a'"),
        ("run two.onnx --input a=absent.npy", 1, "absent.npy"),
        ("run two.onnx --input a=pickled.npy", 1, "never loaded"),
        ("run two.onnx --input cut.npz", 1, "cannot read"),
        ("run two.onnx --input twice.json", 1, "twice"),
        ("run --input both.npz --input a=b.npy two.onnx", 1, "twice"),
        ("run two.onnx --input a=~nobody-at-all/b.npy", 1, "b.npy"),
        ("run two.onnx --input a=header.npy", 1, "cannot read"),
        ("run two.onnx --input both.npz --output ./two.onnx", 1, "would overwrite"),
        ("run two.onnx --input both.npz --output both.npz", 1, "would overwrite"),
        (
            "run two.onnx --input a=doubles.npy",
            1,
            "Save the file again from array.astype('float32')",
        ),
        ("run two.onnx --input a.png", 1, "does not decode images"),
        ("run two.onnx --input a=a.png", 1, "does not decode images"),
        ("run two.onnx --input table.csv", 1, "save it with numpy.save"),
        ("run two.onnx --input tensor.pt", 1, "PyTorch's files"),
        ("run two.onnx --input latin.json", 1, "line 2 is not valid UTF-8"),
        ("run two.onnx --input comma.json", 1, "not valid JSON"),
        ("compare two.onnx two.onnx --expected both.npz", 1, "cannot be used with a second model"),
        ("compare two.onnx --expected b.npy", 1, "missing inputs"),
        ("compare two.onnx --input both.npz --expected both.npz", 1, "holds no outputs"),
        ("compare two.onnx --input both.npz --expected b.npy", 1, "under the name of its output"),
        ("compare two.onnx --input both.npz --expected both.json", 1, "is JSON"),
        ("run two.onnx --input huge.json", 1, "1e400 is too large"),
        ("run two.onnx --input a=both.npz", 1, "leave out NAME="),
        ("run two.onnx --input both.npz --output no/out.npz", 1, "--output"),
        ("run two.onnx --input both.npz --timeout 0", 1, "timeout"),
    ],
)
def test_a_mistake_gets_one_line(command, line, code, cause):
    (message,) = command(line, code).splitlines()
    assert cause in message


def test_a_models_text_never_reaches_the_terminal_raw(command):
    ends = [tensor("x", shape=[HOSTILE])], [tensor(HOSTILE, shape=[HOSTILE])]
    model = models.proto([node("Neg", ["x"], [HOSTILE], name=HOSTILE)], *ends)
    model.doc_string = HOSTILE + "\x7f"
    Path("m.onnx").write_bytes(model.SerializeToString())
    model.graph.node[0].op_type = "Abs"
    Path("other.onnx").write_bytes(model.SerializeToString())
    reshape = node("Reshape", [HOSTILE, "s"], ["y"], name=HOSTILE)
    ends = [tensor(HOSTILE)], [tensor("y")]
    Path("fails.onnx").write_bytes(models.build([reshape], *ends, {"s": np.array([7])}))
    model.graph.node[0].op_type = model.graph.node[0].domain = HOSTILE
    model.opset_import.add(domain=HOSTILE, version=1)
    model.graph.initializer.add(name="w").external_data.add(key="location", value=HOSTILE)
    Path("bad.onnx").write_bytes(model.SerializeToString())
    for printed in (
        command("inspect m.onnx"),
        command("inspect m.onnx --json"),
        command("run m.onnx --input b.npy"),
        command("bench m.onnx --seconds 0.01 --profile"),
        command("bench m.onnx --seconds 0.01 --profile --json"),
        command("inspect bad.onnx"),
        command("inspect bad.onnx --json"),
        command("run bad.onnx", code=1),
        command("run m.onnx --tensor z", code=1),
        command("compare m.onnx other.onnx --all-tensors", code=1),
        command("compare m.onnx two.onnx", code=1),
        command("bench fails.onnx", code=1),
    ):
        assert printed.replace("\n", "").isprintable()


def test_bench(command):
    printed = command("bench two.onnx --dim n=8 --seconds 0.05 --profile")
    for part in "Generated:  b [8]", "Load:", "p99", "runs/s", "  Add\n":
        assert part in printed
    assert "b [2]" in command("bench two.onnx --input a=b.npy --seconds 0.01")


def test_bench_as_json(command):
    report = json.loads(command("bench two.onnx --shape a=3 --seconds 0.02 --profile --json"))
    assert report["generated"] == {"a": [3], "b": [3]}  # since the two share a dimension
    assert 0 < report["latency_seconds"]["p50"] <= report["latency_seconds"]["max"]
    assert report["operator_seconds"].keys() == {"Add", "Sub"}


def test_the_profile_counts_a_subgraphs_time_once_and_gives_shapes(command, monkeypatch):
    then = "then_branch = t () => (float[n, n] a) {[product] a = MatMul(x, x)}"
    otherwise = "else_branch = e () => (float[n, n] b) {b = Neg(x)}"
    graph = f"(float[n, n] x, bool c) => (float[n, n] y) {{y = If(c) <{then}, {otherwise}>}}"
    Path("m.onnx").write_bytes(models.parse(graph))
    events = []
    end_profiling = InferenceSession.end_profiling

    def keep_the_trace(session):
        path = end_profiling(session)
        events[:] = json.loads(path.read_text())
        return path

    monkeypatch.setattr(InferenceSession, "end_profiling", keep_the_trace)
    line = "bench m.onnx --dim n=200 --seconds 0.01 --profile"
    assert "MatMul product: float[200, 200], float[200, 200] -> float[200, 200]" in command(line)
    report = json.loads(command(f"{line} --json"))
    ifs = [event["dur"] / 1e6 for event in events if event["args"].get("op_name") == "If"]
    assert {node["operator"] for node in report["nodes"]} == {"If", "MatMul"}
    assert sum(report["operator_seconds"].values()) == pytest.approx(np.mean(ifs))


def save_decoder(mask_length):
    """Its run fails unless the mask is as long as a cache and the new tokens together."""
    caches = [tensor(f"cache{layer}", shape=["past"]) for layer in range(20)]
    ends = [*caches, tensor("tokens", shape=["new"]), tensor("mask", shape=[mask_length])]
    nodes = [
        node("Concat", ["cache0", "tokens"], ["all"], axis=0),
        node("Shape", ["mask"], ["length"]),
        node("Reshape", ["all", "length"], ["y"]),
    ]
    Path("m.onnx").write_bytes(models.build(nodes, ends, [tensor("y")]))


@pytest.mark.parametrize(
    ("mask_length", "flags", "past", "mask"),
    [
        ("past + new", "", 1, 2),
        ("past + new", "--dim past=7 --dim new=3", 7, 10),
        ("past + new", "--shape mask=10 --input tokens=[1,2]", 8, 10),
        ("past + 1", "--dim past=0", 0, 1),
        ("(4*past)//2 - 2", "--dim past=3", 3, 4),
    ],
)
def test_a_dimension_may_be_a_formula_over_others(command, mask_length, flags, past, mask):
    save_decoder(mask_length)
    generated = json.loads(command(f"bench m.onnx {flags} --seconds 0.001 --json"))["generated"]
    assert (generated["cache19"], generated["mask"]) == ([past], [mask])


def test_a_failure_lists_the_guess_for_the_last_of_many_inputs(command):
    save_decoder("total-length")
    assert "--dim past=1 --dim new=1 --dim total-length=1." in command("bench m.onnx", code=1)


@pytest.mark.network
def test_failing_generated_inputs_show_the_flags_that_replace_them(command):
    model = shlex.quote(str(real_models.silero()))
    flags = "--shape input=1,1 --shape state=2,1,128 --input sr=1."
    assert flags in command(f"bench {model}", code=1)
    printed = command(f"bench {model} --shape input=1,576 --input sr=16000 --seconds 0.01")
    assert "Generated:  input [1, 576]" in printed


@pytest.mark.parametrize(
    ("element", "shape", "given", "shown"),
    [
        (models.INT64, [], "16000", "int64[] = 16000"),
        (models.FLOAT, ["n", 1], "-2.5", "float32[1, 1] = -2.5"),
        (models.FLOAT, ["n"], "[1, 2]", "float32[2] = 1.0 2.0"),
        (models.FLOAT, ["n"], str([1] * 999), "float32[999] = 1.0"),
        (TensorProto.BOOL, [], "true", "bool[] = True"),
        (models.STRING, ["n"], "007", "string[1] = '007'"),
        (models.STRING, ["n"], "a=b c", "string[1] = 'a=b c'"),
        (models.STRING, ["n"], '"b.npy"', "string[1] = 'b.npy'"),
    ],
    ids=range(8),
)
def test_a_literal_input(command, element, shape, given, shown):
    Path("m.onnx").write_bytes(models.pass_through(models.tensor_type(element, shape)))
    Path("out.npz").touch()
    line = f"run m.onnx --input {shlex.quote(f'x={given}')}"
    assert command(line).startswith(f"x: {shown}")
    command(f"{line} --output out.npz")
    assert "not a file" in command("run m.onnx --input x=absent.json", code=1)


def test_a_tensor_from_inside_is_shown_after_the_outputs(command):
    Path("m.onnx").write_bytes(models.parse("(float[n] x) => (float[n] y) {h = Neg(x) y = Abs(h)}"))
    printed = command("run m.onnx --input b.npy --tensor h")
    assert printed == "y: float32[2] = 1.0 2.0\nh: float32[2] = -1.0 -2.0\n"


def test_a_classifier_is_saved_with_its_keys_sorted(command):
    Path("m.onnx").write_bytes(models.zip_map(["b", "a"]))
    command("run m.onnx --input x=[[1,2],[3,4]] --output out.npz")
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {
            "maps/keys": ["a", "b"],
            "maps/values": [[2, 1], [4, 3]],
        }


def test_the_version(command):
    assert re.fullmatch(r"managed-ort (\d\S+|\(not installed\))\n", command("--version"))


@linux_only
def test_bench_shows_progress_on_a_terminal(monkeypatch):
    controller, terminal = os.openpty()
    with open(terminal, "w") as screen, open(controller, "rb", 0) as reader:  # noqa: PTH123
        monkeypatch.setattr("sys.stderr", screen)
        assert main(["bench", "counter.onnx", "--seconds", "0.3"]) == 0
        assert b"of 0.3 s" in reader.read(999)


def test_the_output_never_replaces_the_weights(command):
    models.save_external(models.linear(np.eye(2, dtype=np.float32)), Path("m.onnx").absolute())
    Path("x.json").write_text("[[1, 2]]")
    os.link("weights.bin", "alias.npz")
    for name in "weights.bin", "alias.npz":
        assert "weights.bin" in command(f"run m.onnx --input x.json --output {name}", code=1)
    assert command("run m.onnx --input x.json").endswith("1.0 2.0\n")


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_unknown_array_is_refused_before_it_is_expanded(command):
    np.savez_compressed("bomb.npz", a=floats(1), c=np.zeros(30_000_000, np.uint8))
    message, peak = peak_of(lambda: command("run two.onnx --input bomb.npz", code=1))
    assert "unknown input 'c'" in message
    assert peak < 5e6


@pytest.mark.parametrize(
    "texts", [["é" * 100_000] + ["a"] * 39_999, ["ends in\0", ""]], ids=range(2)
)
def test_strings_that_numpy_would_pad_or_cut_are_saved_as_utf8(command, texts):
    Path("m.onnx").write_bytes(models.pass_through(models.tensor_type(models.STRING)))
    Path("x.json").write_text(json.dumps(texts))
    assert peak_of(lambda: command("run m.onnx --input x.json --output out.npz"))[1] < 20e6
    with np.load("out.npz") as saved:
        pieces = np.split(saved["x/utf8"], saved["x/ends"].ravel()[:-1])
    assert [piece.tobytes().decode() for piece in pieces] == texts
