"""Our declarations against the real onnxruntime_c_api.h."""

import ctypes
import re

import pytest

from managed_ort import (
    DevicePolicy,
    DeviceType,
    ExecutionMode,
    GraphOptimization,
    LogLevel,
    OnnxValueType,
    TensorElementType,
)
from managed_ort._native import api, functions
from tests.support import needs_path

SCALARS = {
    "size_t": functions.SIZE,
    "int64_t": functions.I64,
    "uint32_t": functions.U32,
    "bool": functions.BOOL,
}


@pytest.fixture(scope="module")
def header():
    text = needs_path("MANAGED_ORT_TEST_HEADER", "onnxruntime_c_api.h of release 1.24").read_text()
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)
    return re.sub(r"\b_[A-Z][a-z]\w*_(\([^)]*\))?|\bconst\b|\benum\b|NO_EXCEPTION", "", text)


def declarations(header):
    """Each member of OrtApi in order, as (name, return type, parameters)."""
    for member in re.search(r"^struct OrtApi \{(.*?)^\};", header, re.S | re.M)[1].split(";")[:-1]:
        member = " ".join(member.split())
        if found := re.match(r"ORT_CLASS_RELEASE\((\w+)\)", member):
            yield f"Release{found[1]}", "void", ["void* input"]
        elif found := re.match(r"ORT_API2_STATUS\( ?(\w+),(.*)\)", member):
            yield found[1], "OrtStatus*", found[2].split(",")
        elif found := re.match(r"ORT_API_T\((.*?), (\w+),(.*)\)", member):
            yield found[2], found[1], found[3].split(",")
        else:
            found = re.match(r"(.*?)\(ORT_API_CALL ?\* ?(\w+)\)\((.*?)\)", member)
            yield found[2], found[1], [] if found[3] in ("", "void") else found[3].split(",")


def ctype_of(declaration):
    if re.search(r"\*|\[|Function", declaration):
        return functions.PTR
    return SCALARS.get(declaration.split()[0], functions.INT)


def test_every_function_has_its_slot_and_signature(header):
    members = list(declarations(header))
    rows = vars(api) | vars(functions)
    rows = {name: row for name, row in rows.items() if isinstance(row, functions.Function)}
    assert len(rows) > 100
    for name, row in rows.items():
        if row.slot >= len(members) and row.since > 24:  # a test of its effect stands in
            continue
        declared, returns, parameters = members[row.slot]
        assert declared == name
        ours = [kind if isinstance(kind, type) else functions.PTR for kind in row.parameters]
        ours += [functions.PTR] * len(row.result.types)
        assert ours == [ctype_of(parameter) for parameter in parameters], name
        for kind, parameter in zip(row.parameters, parameters, strict=False):
            assert (kind in (functions.PATH, functions.PATHS)) == ("ORTCHAR_T" in parameter), name
        for out, parameter in zip(row.result.types, parameters[len(row.parameters) :], strict=True):
            pointee = ctype_of(parameter.replace("*", " ", 1))
            assert ctypes.sizeof(out) == ctypes.sizeof(pointee), name
        special = {"OrtStatus*": functions.STATUS, "void": None, "char*": functions.CHARS}
        assert row.result.returns == special.get(returns.strip(), ctype_of(returns)), name


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (TensorElementType, "ONNXTensorElementDataType"),
        (OnnxValueType, "ONNXType"),
        (LogLevel, "OrtLoggingLevel"),
        (GraphOptimization, "GraphOptimizationLevel"),
        (ExecutionMode, "ExecutionMode"),
        (DeviceType, "OrtHardwareDeviceType"),
        (DevicePolicy, "OrtExecutionProviderDevicePolicy"),
    ],
)
def test_enums_have_the_c_values(header, ours, theirs):
    body = re.search(rf"typedef\s+{theirs} \{{(.*?)\}}", header, re.S)[1]
    for position, (name, value) in enumerate(re.findall(r"(\w+)(?: = (\d+))?", body)):
        member = ours(int(value or position)).name.replace("DISABLED", "DISABLE_ALL")
        assert name.replace("_", "").upper().endswith(member.replace("_", ""))
