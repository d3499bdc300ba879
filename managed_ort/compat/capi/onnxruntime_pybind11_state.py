"""The official module's exception classes. Each has the managed error as its `__cause__`."""


class Fail(Exception):
    """Any other failure, such as an operator's, or a run that was terminated."""


class InvalidArgument(Exception):
    """An input, output or option does not suit the model."""


class NoSuchFile(Exception):
    """There is no model file at the path."""


class NoModel(Exception):
    """No model was loaded."""


class EngineError(Exception):
    """The runtime failed."""


class RuntimeException(Exception):
    """An operator threw an exception."""


class InvalidProtobuf(Exception):
    """The file is damaged, or is no model."""


class ModelLoaded(Exception):
    """A model was loaded already."""


class NotImplemented(Exception):
    """The runtime has no kernel for an operator."""


class InvalidGraph(Exception):
    """The model breaks ONNX's rules."""


class EPFail(Exception):
    """A provider failed."""


class ModelLoadCanceled(Exception):
    """Loading was cancelled."""


class ModelRequiresCompilation(Exception):
    """The model must be compiled, and that is not allowed."""


class NotFound(Exception):
    """Something that was asked for is absent."""


class DeviceReset(Exception):
    """The device was reset."""
