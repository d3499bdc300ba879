"""Every C function that we call: its slot in the OrtApi struct, and its signature.

tests/native/test_header.py checks each row against onnxruntime_c_api.h.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

PTR = ctypes.c_void_p
INT = ctypes.c_int
I64 = ctypes.c_int64
U32 = ctypes.c_uint32
SIZE = ctypes.c_size_t
BOOL = ctypes.c_bool
CHARS = ctypes.c_char_p
STATUS = object()  # the function returns an OrtStatus*


class In(NamedTuple):
    """A parameter whose Python value needs encoding."""

    encode: Callable[[Any], object]


class Out(NamedTuple):
    """A pointer that receives a value, which the checked call returns."""

    ctype: Any


class New(NamedTuple):
    """A pointer that receives an object of ours, which the checked call returns as a Handle."""

    kind: str


class Function(NamedTuple):
    slot: int
    parameters: tuple[Any, ...]
    returns: Any = STATUS
    blocks: bool = False  # may run long, wait or log, so the GIL is released


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def text_array(texts: Iterable[str]) -> ctypes.Array[ctypes.c_char_p]:
    encoded = [encode(text) for text in texts]
    return (CHARS * len(encoded))(*encoded)


TEXT = In(encode)
TEXTS = In(text_array)
PATH = In(os.fspath if sys.platform == "win32" else os.fsencode)  # wchar_t* on Windows
PTRS = In(lambda items: (PTR * len(items))(*(getattr(item, "address", item) for item in items)))
PAIRS = (TEXTS, TEXTS, SIZE)  # keys, values, count

FUNCTIONS = {
    # Status and allocation
    "GetErrorCode": Function(1, (PTR,), INT),
    "GetErrorMessage": Function(2, (PTR,), CHARS),
    "ReleaseStatus": Function(93, (PTR,), None),
    "GetAllocatorWithDefaultOptions": Function(78, (Out(PTR),)),
    "AllocatorFree": Function(76, (PTR, PTR)),
    "CreateCpuMemoryInfo": Function(69, (INT, INT, Out(PTR))),
    "GetKeyValuePairs": Function(298, (PTR, Out(PTR), Out(PTR), Out(SIZE)), None),
    # Environment
    "CreateEnvWithCustomLogger": Function(4, (PTR, PTR, INT, TEXT, Out(PTR)), blocks=True),
    "CreateEnvWithCustomLoggerAndGlobalThreadPools": Function(
        151, (PTR, PTR, INT, TEXT, PTR, Out(PTR)), blocks=True
    ),
    "EnableTelemetryEvents": Function(5, (PTR,)),
    "DisableTelemetryEvents": Function(6, (PTR,)),
    "UpdateEnvWithCustomLogLevel": Function(226, (PTR, INT)),
    "GetBuildInfoString": Function(254, (), CHARS),
    "GetAvailableProviders": Function(125, (Out(PTR), Out(INT))),
    "ReleaseAvailableProviders": Function(126, (PTR, INT)),
    "CreateThreadingOptions": Function(121, (New("threading_options"),)),
    "SetGlobalIntraOpNumThreads": Function(147, (PTR, INT)),
    "SetGlobalInterOpNumThreads": Function(148, (PTR, INT)),
    "SetGlobalSpinControl": Function(149, (PTR, INT)),
    "SetGlobalDenormalAsZero": Function(155, (PTR,)),
    "ReleaseThreadingOptions": Function(122, (PTR,), None),
    # Devices
    "RegisterExecutionProviderLibrary": Function(301, (PTR, TEXT, PATH), blocks=True),
    "GetEpDevices": Function(303, (PTR, Out(PTR), Out(SIZE)), blocks=True),
    "HardwareDevice_Type": Function(307, (PTR,), INT),
    "HardwareDevice_VendorId": Function(308, (PTR,), U32),
    "HardwareDevice_Vendor": Function(309, (PTR,), CHARS),
    "HardwareDevice_DeviceId": Function(310, (PTR,), U32),
    "HardwareDevice_Metadata": Function(311, (PTR,), PTR),
    "EpDevice_EpName": Function(312, (PTR,), CHARS),
    "EpDevice_EpVendor": Function(313, (PTR,), CHARS),
    "EpDevice_EpMetadata": Function(314, (PTR,), PTR),
    "EpDevice_Device": Function(316, (PTR,), PTR),
    "EpDevice_MemoryInfo": Function(374, (PTR, INT), PTR),
    "GetSharedAllocator": Function(376, (PTR, PTR, Out(PTR)), blocks=True),
    "CopyTensors": Function(386, (PTR, PTRS, PTRS, PTR, SIZE), blocks=True),
    # Session options
    "CreateSessionOptions": Function(10, (New("session_options"),)),
    "SetOptimizedModelFilePath": Function(11, (PTR, PATH)),
    "SetSessionExecutionMode": Function(13, (PTR, INT)),
    "EnableProfiling": Function(14, (PTR, PATH)),
    "DisableMemPattern": Function(17, (PTR,)),
    "DisableCpuMemArena": Function(19, (PTR,)),
    "SetSessionLogId": Function(20, (PTR, TEXT)),
    "SetSessionLogVerbosityLevel": Function(21, (PTR, INT)),
    "SetSessionLogSeverityLevel": Function(22, (PTR, INT)),
    "SetSessionGraphOptimizationLevel": Function(23, (PTR, INT)),
    "SetIntraOpNumThreads": Function(24, (PTR, INT)),
    "SetInterOpNumThreads": Function(25, (PTR, INT)),
    "AddFreeDimensionOverride": Function(79, (PTR, TEXT, I64)),
    "DisablePerSessionThreads": Function(120, (PTR,)),
    "AddFreeDimensionOverrideByName": Function(124, (PTR, TEXT, I64)),
    "AddSessionConfigEntry": Function(130, (PTR, TEXT, TEXT)),
    "AddInitializer": Function(150, (PTR, TEXT, PTR)),
    "RegisterCustomOpsLibrary_V2": Function(228, (PTR, PATH), blocks=True),
    "SetDeterministicCompute": Function(273, (PTR, BOOL)),
    "ReleaseSessionOptions": Function(100, (PTR,), None, blocks=True),
    "CreatePrepackedWeightsContainer": Function(166, (New("prepacked_weights"),)),
    "ReleasePrepackedWeightsContainer": Function(167, (PTR,), None),
    # Providers
    "SessionOptionsAppendExecutionProvider": Function(216, (PTR, TEXT, *PAIRS), blocks=True),
    "SessionOptionsAppendExecutionProvider_V2": Function(
        304, (PTR, PTR, PTRS, SIZE, *PAIRS), blocks=True
    ),
    "SessionOptionsSetEpSelectionPolicy": Function(305, (PTR, INT)),
    "CreateCUDAProviderOptions": Function(205, (New("cuda_options"),), blocks=True),
    "UpdateCUDAProviderOptions": Function(206, (PTR, *PAIRS), blocks=True),
    "SessionOptionsAppendExecutionProvider_CUDA_V2": Function(204, (PTR, PTR), blocks=True),
    "ReleaseCUDAProviderOptions": Function(208, (PTR,), None),
    "CreateTensorRTProviderOptions": Function(171, (New("tensorrt_options"),), blocks=True),
    "UpdateTensorRTProviderOptions": Function(172, (PTR, *PAIRS), blocks=True),
    "SessionOptionsAppendExecutionProvider_TensorRT_V2": Function(170, (PTR, PTR), blocks=True),
    "ReleaseTensorRTProviderOptions": Function(174, (PTR,), None),
    "Session_GetEpGraphAssignmentInfo": Function(407, (PTR, Out(PTR), Out(SIZE))),
    "EpAssignedSubgraph_GetEpName": Function(408, (PTR, Out(CHARS))),
    # Sessions
    "CreateSession": Function(7, (PTR, PATH, PTR, New("session")), blocks=True),
    "CreateSessionFromArray": Function(8, (PTR, PTR, SIZE, PTR, New("session")), blocks=True),
    "CreateSessionWithPrepackedWeightsContainer": Function(
        168, (PTR, PATH, PTR, PTR, New("session")), blocks=True
    ),
    "CreateSessionFromArrayWithPrepackedWeightsContainer": Function(
        169, (PTR, PTR, SIZE, PTR, PTR, New("session")), blocks=True
    ),
    "SessionEndProfiling": Function(110, (PTR, PTR, Out(PTR)), blocks=True),
    "ReleaseSession": Function(95, (PTR,), None, blocks=True),
    # What a session says of its model
    "SessionGetInputCount": Function(30, (PTR, Out(SIZE))),
    "SessionGetOutputCount": Function(31, (PTR, Out(SIZE))),
    "SessionGetOverridableInitializerCount": Function(32, (PTR, Out(SIZE))),
    "SessionGetInputTypeInfo": Function(33, (PTR, SIZE, New("type_info"))),
    "SessionGetOutputTypeInfo": Function(34, (PTR, SIZE, New("type_info"))),
    "SessionGetOverridableInitializerTypeInfo": Function(35, (PTR, SIZE, New("type_info"))),
    "SessionGetInputName": Function(36, (PTR, SIZE, PTR, Out(PTR))),
    "SessionGetOutputName": Function(37, (PTR, SIZE, PTR, Out(PTR))),
    "SessionGetOverridableInitializerName": Function(38, (PTR, SIZE, PTR, Out(PTR))),
    "SessionGetModelMetadata": Function(111, (PTR, New("model_metadata"))),
    "ModelMetadataGetProducerName": Function(112, (PTR, PTR, Out(PTR))),
    "ModelMetadataGetGraphName": Function(113, (PTR, PTR, Out(PTR))),
    "ModelMetadataGetDomain": Function(114, (PTR, PTR, Out(PTR))),
    "ModelMetadataGetDescription": Function(115, (PTR, PTR, Out(PTR))),
    "ModelMetadataGetGraphDescription": Function(158, (PTR, PTR, Out(PTR))),
    "ModelMetadataGetVersion": Function(117, (PTR, Out(I64))),
    "ModelMetadataGetCustomMetadataMapKeys": Function(123, (PTR, PTR, Out(PTR), Out(I64))),
    "ModelMetadataLookupCustomMetadataMap": Function(116, (PTR, PTR, TEXT, Out(PTR))),
    "ReleaseModelMetadata": Function(118, (PTR,), None),
    # Type descriptions. A cast is a borrowed view of its type_info.
    "GetOnnxTypeFromTypeInfo": Function(56, (PTR, Out(INT))),
    "CastTypeInfoToTensorInfo": Function(55, (PTR, Out(PTR))),
    "CastTypeInfoToMapTypeInfo": Function(103, (PTR, Out(PTR))),
    "CastTypeInfoToSequenceTypeInfo": Function(104, (PTR, Out(PTR))),
    "CastTypeInfoToOptionalTypeInfo": Function(250, (PTR, Out(PTR))),
    "GetTensorElementType": Function(60, (PTR, Out(INT))),
    "TensorTypeAndShape_HasShape": Function(390, (PTR,), BOOL),
    "GetDimensionsCount": Function(61, (PTR, Out(SIZE))),
    "GetDimensions": Function(62, (PTR, PTR, SIZE)),
    "GetSymbolicDimensions": Function(63, (PTR, PTR, SIZE)),
    "GetMapKeyType": Function(105, (PTR, Out(INT))),
    "GetMapValueType": Function(106, (PTR, New("type_info"))),
    "GetSequenceElementType": Function(107, (PTR, New("type_info"))),
    "GetOptionalContainedTypeInfo": Function(251, (PTR, New("type_info"))),
    "ReleaseTypeInfo": Function(98, (PTR,), None),
    # Values
    "CreateTensorAsOrtValue": Function(48, (PTR, PTR, SIZE, INT, PTR)),
    "CreateTensorWithDataAsOrtValue": Function(49, (PTR, PTR, SIZE, PTR, SIZE, INT, PTR)),
    "GetTensorElementTypeAndShapeDataReference": Function(414, (PTR, PTR, PTR, PTR)),
    "GetTensorMutableData": Function(51, (PTR, PTR)),
    "FillStringTensor": Function(52, (PTR, PTR, SIZE)),
    "GetResizedStringTensorElementBuffer": Function(252, (PTR, SIZE, SIZE, Out(PTR))),
    "GetStringTensorDataLength": Function(53, (PTR, Out(SIZE))),
    "GetStringTensorContent": Function(54, (PTR, PTR, SIZE, PTR, SIZE)),
    "HasValue": Function(192, (PTR, Out(INT))),
    "GetValueType": Function(67, (PTR, Out(INT))),
    "GetValueCount": Function(81, (PTR, Out(SIZE))),
    "GetValue": Function(80, (PTR, INT, PTR, New("value"))),
    "CreateValue": Function(82, (PTRS, SIZE, INT, New("value"))),
    "ReleaseValue": Function(96, (PTR,), None),
    # Running
    "Run": Function(9, (PTR, PTR, PTR, PTR, SIZE, PTR, SIZE, PTR), blocks=True),
    "CreateRunOptions": Function(39, (New("run_options"),)),
    "RunOptionsSetRunLogVerbosityLevel": Function(40, (PTR, INT)),
    "RunOptionsSetRunLogSeverityLevel": Function(41, (PTR, INT)),
    "RunOptionsSetRunTag": Function(42, (PTR, TEXT)),
    "RunOptionsSetTerminate": Function(46, (PTR,)),
    "AddRunConfigEntry": Function(165, (PTR, TEXT, TEXT)),
    "ReleaseRunOptions": Function(97, (PTR,), None),
    "CreateIoBinding": Function(134, (PTR, New("io_binding"))),
    "BindInput": Function(136, (PTR, TEXT, PTR), blocks=True),
    "BindOutput": Function(137, (PTR, TEXT, PTR)),
    "BindOutputToDevice": Function(138, (PTR, TEXT, PTR)),
    "RunWithBinding": Function(133, (PTR, PTR, PTR), blocks=True),
    "GetBoundOutputValues": Function(140, (PTR, PTR, Out(PTR), Out(SIZE))),
    "SynchronizeBoundInputs": Function(202, (PTR,), blocks=True),
    "SynchronizeBoundOutputs": Function(203, (PTR,), blocks=True),
    "ReleaseIoBinding": Function(135, (PTR,), None, blocks=True),
}

# Each kind of handle, and the function that releases it.
RELEASES = {
    "session": "ReleaseSession",
    "value": "ReleaseValue",
    "device_value": "ReleaseValue",
    "plan_value": "ReleaseValue",
    "io_binding": "ReleaseIoBinding",
    "run_options": "ReleaseRunOptions",
    "session_options": "ReleaseSessionOptions",
    "threading_options": "ReleaseThreadingOptions",
    "cuda_options": "ReleaseCUDAProviderOptions",
    "tensorrt_options": "ReleaseTensorRTProviderOptions",
    "prepacked_weights": "ReleasePrepackedWeightsContainer",
    "model_metadata": "ReleaseModelMetadata",
    "type_info": "ReleaseTypeInfo",
}
