"""Every C function that we call: its slot in the OrtApi struct, its parameters and its result.

This is how the rest of the package calls C. `api.SessionGetInputCount(session)` encodes its
arguments, raises a failure, and returns what the function gave. tests/native/test_header.py checks
each row against onnxruntime_c_api.h.
"""

from managed_ort._native.functions import (
    BOOL,
    CHARS,
    I64,
    INT,
    NOTHING,
    PAIRS,
    PATH,
    PATHS,
    PTR,
    PTRS,
    SIZE,
    STATIC_TEXT,
    TEXT,
    TEXTS,
    U32,
    Function,
    Out,
    Returned,
)
from managed_ort._native.handles import Kind

# The results that many functions have. SUCCESS is for one that gives nothing but its status.
SUCCESS = Out[None]()
ADDRESS = Out[int](PTR)
COUNT = Out[int](SIZE)
ENUM = Out[int](INT)
ARRAY = Out[tuple[int, int]](PTR, SIZE)  # its address and its length

# Releasing
ReleaseThreadingOptions = Function(122, (PTR,), NOTHING)
ReleaseSessionOptions = Function(100, (PTR,), NOTHING, blocks=True)
ReleasePrepackedWeightsContainer = Function(167, (PTR,), NOTHING)
ReleaseCUDAProviderOptions = Function(208, (PTR,), NOTHING)
ReleaseTensorRTProviderOptions = Function(174, (PTR,), NOTHING)
ReleaseSession = Function(95, (PTR,), NOTHING, blocks=True)
ReleaseModelMetadata = Function(118, (PTR,), NOTHING)
ReleaseTypeInfo = Function(98, (PTR,), NOTHING)
ReleaseValue = Function(96, (PTR,), NOTHING)
ReleaseRunOptions = Function(97, (PTR,), NOTHING)
ReleaseIoBinding = Function(135, (PTR,), NOTHING, blocks=True)
ReleaseKeyValuePairs = Function(300, (PTR,), NOTHING)
ReleaseAllocator = Function(132, (PTR,), NOTHING)
ReleaseArenaCfg = Function(157, (PTR,), NOTHING)
ReleaseLoraAdapter = Function(282, (PTR,), NOTHING)
ReleaseTensorTypeAndShapeInfo = Function(99, (PTR,), NOTHING)

# The kinds of handle. A kind's name is its key in `live_handles()`.
SESSION = Kind("session", ReleaseSession)
VALUE = Kind("value", ReleaseValue)
DEVICE_VALUE = Kind("device_value", ReleaseValue, blocks=True)  # freeing may wait for the device
PLAN_VALUE = Kind("plan_value", ReleaseValue)  # one that the library keeps for reuse
IO_BINDING = Kind("io_binding", ReleaseIoBinding)
RUN_OPTIONS = Kind("run_options", ReleaseRunOptions)
SESSION_OPTIONS = Kind("session_options", ReleaseSessionOptions)
THREADING_OPTIONS = Kind("threading_options", ReleaseThreadingOptions)
CUDA_OPTIONS = Kind("cuda_options", ReleaseCUDAProviderOptions)
TENSORRT_OPTIONS = Kind("tensorrt_options", ReleaseTensorRTProviderOptions)
PREPACKED_WEIGHTS = Kind("prepacked_weights", ReleasePrepackedWeightsContainer)
MODEL_METADATA = Kind("model_metadata", ReleaseModelMetadata)
TYPE_INFO = Kind("type_info", ReleaseTypeInfo)
LORA_ADAPTER = Kind("lora_adapter", ReleaseLoraAdapter)
SHAPE_INFO = Kind(None, ReleaseTensorTypeAndShapeInfo)
ARENA_SETTINGS = Kind(None, ReleaseArenaCfg)
KEY_VALUE_PAIRS = Kind(None, ReleaseKeyValuePairs)
ALLOCATOR = Kind(None, ReleaseAllocator)

# Allocation
GetAllocatorWithDefaultOptions = Function(78, (), ADDRESS)
AllocatorFree = Function(76, (PTR, PTR), SUCCESS)
CreateAllocator = Function(131, (PTR, PTR), ALLOCATOR)
AllocatorAlloc = Function(75, (PTR, SIZE), ADDRESS)
AllocatorGetStats = Function(319, (PTR,), KEY_VALUE_PAIRS)
CreateArenaCfgV2 = Function(164, (TEXTS, PTRS, SIZE), ARENA_SETTINGS)
CreateAndRegisterAllocator = Function(144, (PTR, PTR, PTR), SUCCESS, blocks=True)
UnregisterAllocator = Function(177, (PTR, PTR), SUCCESS, blocks=True)
MemoryInfoGetId = Function(72, (PTR,), ENUM)
MemoryInfoGetDeviceType = Function(225, (PTR,), Out[int](INT, returns=None))
CreateMemoryInfo = Function(68, (TEXT, INT, INT, INT), ADDRESS)
CreateCpuMemoryInfo = Function(69, (INT, INT), ADDRESS)
GetKeyValue = Function(297, (PTR, TEXT), STATIC_TEXT)
GetKeyValuePairs = Function(298, (PTR,), Out[tuple[int, int, int]](PTR, PTR, SIZE, returns=None))

# Environment
CreateEnvWithCustomLogger = Function(4, (PTR, PTR, INT, TEXT), ADDRESS, blocks=True)
CreateEnvWithCustomLoggerAndGlobalThreadPools = Function(
    151, (PTR, PTR, INT, TEXT, PTR), ADDRESS, blocks=True
)
EnableTelemetryEvents = Function(5, (PTR,), SUCCESS)
DisableTelemetryEvents = Function(6, (PTR,), SUCCESS)
UpdateEnvWithCustomLogLevel = Function(226, (PTR, INT), SUCCESS)
GetBuildInfoString = Function(254, (), STATIC_TEXT)
GetAvailableProviders = Function(125, (), Out[tuple[int, int]](PTR, INT))
ReleaseAvailableProviders = Function(126, (PTR, INT), SUCCESS)
CreateThreadingOptions = Function(121, (), THREADING_OPTIONS)
SetGlobalIntraOpNumThreads = Function(147, (PTR, INT), SUCCESS)
SetGlobalInterOpNumThreads = Function(148, (PTR, INT), SUCCESS)
SetGlobalSpinControl = Function(149, (PTR, INT), SUCCESS)
SetGlobalDenormalAsZero = Function(155, (PTR,), SUCCESS)

# Devices
RegisterExecutionProviderLibrary = Function(301, (PTR, TEXT, PATH), SUCCESS, blocks=True)
UnregisterExecutionProviderLibrary = Function(302, (PTR, TEXT), SUCCESS, blocks=True)
GetEpDevices = Function(303, (PTR,), ARRAY, blocks=True)
HardwareDevice_Type = Function(307, (PTR,), Returned[int](INT))
HardwareDevice_VendorId = Function(308, (PTR,), Returned[int](U32))
HardwareDevice_Vendor = Function(309, (PTR,), STATIC_TEXT)
HardwareDevice_DeviceId = Function(310, (PTR,), Returned[int](U32))
HardwareDevice_Metadata = Function(311, (PTR,), Returned[int](PTR))
EpDevice_EpName = Function(312, (PTR,), STATIC_TEXT)
EpDevice_EpVendor = Function(313, (PTR,), STATIC_TEXT)
EpDevice_EpMetadata = Function(314, (PTR,), Returned[int](PTR))
EpDevice_Device = Function(316, (PTR,), Returned[int](PTR))
EpDevice_MemoryInfo = Function(374, (PTR, INT), Returned[int](PTR))
GetSharedAllocator = Function(376, (PTR, PTR), ADDRESS, blocks=True)
CopyTensors = Function(386, (PTR, PTRS, PTRS, PTR, SIZE), SUCCESS, blocks=True)

# Session options
CreateSessionOptions = Function(10, (), SESSION_OPTIONS)
SetOptimizedModelFilePath = Function(11, (PTR, PATH), SUCCESS)
SetSessionExecutionMode = Function(13, (PTR, INT), SUCCESS)
EnableProfiling = Function(14, (PTR, PATH), SUCCESS)
DisableMemPattern = Function(17, (PTR,), SUCCESS)
DisableCpuMemArena = Function(19, (PTR,), SUCCESS)
SetSessionLogId = Function(20, (PTR, TEXT), SUCCESS)
SetSessionLogVerbosityLevel = Function(21, (PTR, INT), SUCCESS)
SetSessionLogSeverityLevel = Function(22, (PTR, INT), SUCCESS)
SetUserLoggingFunction = Function(266, (PTR, PTR, PTR), SUCCESS)
SetSessionGraphOptimizationLevel = Function(23, (PTR, INT), SUCCESS)
SetIntraOpNumThreads = Function(24, (PTR, INT), SUCCESS)
SetInterOpNumThreads = Function(25, (PTR, INT), SUCCESS)
AddFreeDimensionOverride = Function(79, (PTR, TEXT, I64), SUCCESS)
DisablePerSessionThreads = Function(120, (PTR,), SUCCESS)
AddFreeDimensionOverrideByName = Function(124, (PTR, TEXT, I64), SUCCESS)
AddSessionConfigEntry = Function(130, (PTR, TEXT, TEXT), SUCCESS)
AddInitializer = Function(150, (PTR, TEXT, PTR), SUCCESS)
RegisterCustomOpsLibrary_V2 = Function(228, (PTR, PATH), SUCCESS, blocks=True)
SetDeterministicCompute = Function(273, (PTR, BOOL), SUCCESS)
SessionOptionsSetLoadCancellationFlag = Function(293, (PTR, BOOL), SUCCESS)
AddExternalInitializersFromFilesInMemory = Function(279, (PTR, PATHS, PTRS, PTRS, SIZE), SUCCESS)
CreatePrepackedWeightsContainer = Function(166, (), PREPACKED_WEIGHTS)

# Providers
SessionOptionsAppendExecutionProvider = Function(216, (PTR, TEXT, *PAIRS), SUCCESS, blocks=True)
SessionOptionsAppendExecutionProvider_V2 = Function(
    304, (PTR, PTR, PTRS, SIZE, *PAIRS), SUCCESS, blocks=True
)
SessionOptionsSetEpSelectionPolicy = Function(305, (PTR, INT), SUCCESS)
CreateCUDAProviderOptions = Function(205, (), CUDA_OPTIONS, blocks=True)
UpdateCUDAProviderOptions = Function(206, (PTR, *PAIRS), SUCCESS, blocks=True)
SessionOptionsAppendExecutionProvider_CUDA_V2 = Function(204, (PTR, PTR), SUCCESS, blocks=True)
CreateTensorRTProviderOptions = Function(171, (), TENSORRT_OPTIONS, blocks=True)
UpdateTensorRTProviderOptions = Function(172, (PTR, *PAIRS), SUCCESS, blocks=True)
SessionOptionsAppendExecutionProvider_TensorRT_V2 = Function(170, (PTR, PTR), SUCCESS, blocks=True)
Session_GetEpGraphAssignmentInfo = Function(407, (PTR,), ARRAY)
EpAssignedSubgraph_GetEpName = Function(408, (PTR,), Out[str](CHARS))
EpAssignedSubgraph_GetNodes = Function(409, (PTR,), ARRAY)
EpAssignedNode_GetName = Function(410, (PTR,), Out[str](CHARS))
EpAssignedNode_GetDomain = Function(411, (PTR,), Out[str](CHARS))
EpAssignedNode_GetOperatorType = Function(412, (PTR,), Out[str](CHARS))
SessionGetMemoryInfoForInputs = Function(380, (PTR, PTR, SIZE), SUCCESS)
SessionGetMemoryInfoForOutputs = Function(381, (PTR, PTR, SIZE), SUCCESS)

# Sessions
CreateSession = Function(7, (PTR, PATH, PTR), SESSION, blocks=True)
CreateSessionFromArray = Function(8, (PTR, PTR, SIZE, PTR), SESSION, blocks=True)
CreateSessionWithPrepackedWeightsContainer = Function(
    168, (PTR, PATH, PTR, PTR), SESSION, blocks=True
)
CreateSessionFromArrayWithPrepackedWeightsContainer = Function(
    169, (PTR, PTR, SIZE, PTR, PTR), SESSION, blocks=True
)
SessionEndProfiling = Function(110, (PTR, PTR), ADDRESS, blocks=True)

# What a session says of its model
SessionGetInputCount = Function(30, (PTR,), COUNT)
SessionGetOutputCount = Function(31, (PTR,), COUNT)
SessionGetOverridableInitializerCount = Function(32, (PTR,), COUNT)
SessionGetInputTypeInfo = Function(33, (PTR, SIZE), TYPE_INFO)
SessionGetOutputTypeInfo = Function(34, (PTR, SIZE), TYPE_INFO)
SessionGetOverridableInitializerTypeInfo = Function(35, (PTR, SIZE), TYPE_INFO)
SessionGetInputName = Function(36, (PTR, SIZE, PTR), ADDRESS)
SessionGetOutputName = Function(37, (PTR, SIZE, PTR), ADDRESS)
SessionGetOverridableInitializerName = Function(38, (PTR, SIZE, PTR), ADDRESS)
SessionGetModelMetadata = Function(111, (PTR,), MODEL_METADATA)
ModelMetadataGetProducerName = Function(112, (PTR, PTR), ADDRESS)
ModelMetadataGetGraphName = Function(113, (PTR, PTR), ADDRESS)
ModelMetadataGetDomain = Function(114, (PTR, PTR), ADDRESS)
ModelMetadataGetDescription = Function(115, (PTR, PTR), ADDRESS)
ModelMetadataGetGraphDescription = Function(158, (PTR, PTR), ADDRESS)
ModelMetadataGetVersion = Function(117, (PTR,), Out[int](I64))
ModelMetadataGetCustomMetadataMapKeys = Function(123, (PTR, PTR), Out[tuple[int, int]](PTR, I64))
ModelMetadataLookupCustomMetadataMap = Function(116, (PTR, PTR, TEXT), ADDRESS)

# Type descriptions. The result of a cast points into its OrtTypeInfo, and is not released.
GetOnnxTypeFromTypeInfo = Function(56, (PTR,), ENUM)
CastTypeInfoToTensorInfo = Function(55, (PTR,), ADDRESS)
CastTypeInfoToMapTypeInfo = Function(103, (PTR,), ADDRESS)
CastTypeInfoToSequenceTypeInfo = Function(104, (PTR,), ADDRESS)
CastTypeInfoToOptionalTypeInfo = Function(250, (PTR,), ADDRESS)
GetTensorElementType = Function(60, (PTR,), ENUM)
TensorTypeAndShape_HasShape = Function(390, (PTR,), Returned[bool](BOOL))
GetDimensionsCount = Function(61, (PTR,), COUNT)
GetDimensions = Function(62, (PTR, PTR, SIZE), SUCCESS)
GetSymbolicDimensions = Function(63, (PTR, PTR, SIZE), SUCCESS)
GetMapKeyType = Function(105, (PTR,), ENUM)
GetMapValueType = Function(106, (PTR,), TYPE_INFO)
GetSequenceElementType = Function(107, (PTR,), TYPE_INFO)
GetOptionalContainedTypeInfo = Function(251, (PTR,), TYPE_INFO)

# Values
CreateTensorAsOrtValue = Function(48, (PTR, PTR, SIZE, INT, PTR), SUCCESS)
CreateTensorWithDataAsOrtValue = Function(49, (PTR, PTR, SIZE, PTR, SIZE, INT, PTR), SUCCESS)
GetTensorElementTypeAndShapeDataReference = Function(414, (PTR, PTR, PTR, PTR), SUCCESS)
GetTensorMutableData = Function(51, (PTR, PTR), SUCCESS)
FillStringTensor = Function(52, (PTR, PTR, SIZE), SUCCESS)
GetResizedStringTensorElementBuffer = Function(252, (PTR, SIZE, SIZE), ADDRESS)
GetStringTensorDataLength = Function(53, (PTR,), COUNT)
GetStringTensorContent = Function(54, (PTR, PTR, SIZE, PTR, SIZE), SUCCESS)
HasValue = Function(192, (PTR,), ENUM)
GetValueType = Function(67, (PTR,), ENUM)
GetValueCount = Function(81, (PTR,), COUNT)
GetValue = Function(80, (PTR, INT, PTR), VALUE)
CreateValue = Function(82, (PTRS, SIZE, INT), VALUE)

# Sparse tensors
CreateSparseTensorAsOrtValue = Function(179, (PTR, PTR, SIZE, INT, PTR), SUCCESS)
FillSparseTensorCoo = Function(180, (PTR, PTR, PTR, SIZE, PTR, PTR, SIZE), SUCCESS)
FillSparseTensorCsr = Function(181, (PTR, PTR, PTR, SIZE, PTR, PTR, SIZE, PTR, SIZE), SUCCESS)
GetTensorTypeAndShape = Function(65, (PTR,), SHAPE_INFO)
GetSparseTensorFormat = Function(187, (PTR,), ENUM)
GetSparseTensorValuesTypeAndShape = Function(188, (PTR,), SHAPE_INFO)
GetSparseTensorValues = Function(189, (PTR,), ADDRESS)
GetSparseTensorIndicesTypeShape = Function(190, (PTR, INT), SHAPE_INFO)
GetSparseTensorIndices = Function(191, (PTR, INT), Out[tuple[int, int]](SIZE, PTR))

# Running
Run = Function(9, (PTR, PTR, PTR, PTR, SIZE, PTR, SIZE, PTR), SUCCESS, blocks=True)
CreateRunOptions = Function(39, (), RUN_OPTIONS)
RunOptionsSetRunLogVerbosityLevel = Function(40, (PTR, INT), SUCCESS)
RunOptionsSetRunLogSeverityLevel = Function(41, (PTR, INT), SUCCESS)
RunOptionsSetRunTag = Function(42, (PTR, TEXT), SUCCESS)
RunOptionsSetTerminate = Function(46, (PTR,), SUCCESS)
RunOptionsEnableProfiling = Function(415, (PTR, PATH), SUCCESS, since=25)
CreateLoraAdapterFromArray = Function(281, (PTR, SIZE, PTR), LORA_ADAPTER, blocks=True)
RunOptionsAddActiveLoraAdapter = Function(283, (PTR, PTR), SUCCESS)
AddRunConfigEntry = Function(165, (PTR, TEXT, TEXT), SUCCESS)
CreateIoBinding = Function(134, (PTR,), IO_BINDING)
BindInput = Function(136, (PTR, TEXT, PTR), SUCCESS, blocks=True)
BindOutput = Function(137, (PTR, TEXT, PTR), SUCCESS)
BindOutputToDevice = Function(138, (PTR, TEXT, PTR), SUCCESS)
RunWithBinding = Function(133, (PTR, PTR, PTR), SUCCESS, blocks=True)
GetBoundOutputValues = Function(140, (PTR, PTR), ARRAY)
SynchronizeBoundInputs = Function(202, (PTR,), SUCCESS, blocks=True)
SynchronizeBoundOutputs = Function(203, (PTR,), SUCCESS, blocks=True)
