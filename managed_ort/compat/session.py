"""`InferenceSession`, over a managed one."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

import managed_ort
from managed_ort import ForkError, InvalidArgumentError, OnnxRuntimeError
from managed_ort._untyped import Reflected, UserData
from managed_ort.compat import failures, feeds, lacking
from managed_ort.compat import providers as choosing
from managed_ort.compat.binding import IOBinding
from managed_ort.compat.metadata import ModelMetadata, NodeArg
from managed_ort.compat.options import SessionOptions
from managed_ort.compat.run_options import RunOptions, frozen_for_run
from managed_ort.compat.values import OrtValue

Names = Iterable[str] | None
Feed = Mapping[str, UserData]
Providers = Sequence[str | tuple[str, Mapping[str, object]]] | None
ProviderOptions = Sequence[Mapping[str, object]] | None
# These programs keep their results. A small one is copied, so that its tensor can serve again.
_MOST_COPIED = 32 * 1024


class _Managed(managed_ort.InferenceSession):
    def __del__(self, _warn: object = None) -> None:
        """These programs have no `close` to call, so they get no ResourceWarning."""


class InferenceSession:
    """A loaded model. It is released with the last reference to it, or to `managed`."""

    # Programs subclass this, so a private name is either the official class's or mangled.
    _model_path: str | None
    _model_bytes: bytes | None
    __managed: managed_ort.InferenceSession
    __managed_options: managed_ort.SessionOptions
    __process: int | None

    create_ortvalue_from_shape_and_type = lacking.Member()
    get_input_epdevices = lacking.Member()
    get_input_memory_infos = lacking.Member()
    get_output_memory_infos = lacking.Member()
    get_profiling_start_time_ns = lacking.Member()
    get_provider_graph_assignment_info = lacking.Member()
    get_tuning_results = lacking.Member()
    release_captured_graph = lacking.Member()
    run_with_ortvaluevector = lacking.Member()
    set_ep_dynamic_options = lacking.Member()
    set_tuning_results = lacking.Member()
    _sess = lacking.Member()

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: UserData,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options: expected SessionOptions, got {sess_options!r:.60}")
        if kwargs.get("read_config_from_model"):
            raise NotImplementedError(lacking.message("the argument read_config_from_model"))
        self.__disabled_optimizers = sorted(kwargs.get("disabled_optimizers") or ())
        if isinstance(path_or_bytes, bytes):
            self._model_path, self._model_bytes = None, path_or_bytes
        else:
            self._model_path, self._model_bytes = os.fsdecode(path_or_bytes), None
        self._sess_options = copy.copy(sess_options or SessionOptions())
        try:
            self.__open(providers, provider_options)
        except (ValueError, RuntimeError) as error:  # as officially, not for a fault in the model
            if not (providers and int(kwargs.get("enable_fallback", 1))):
                raise
            self.__open([choosing.CPU], None)
            choosing.warn(f"Falling back to {choosing.CPU}: {error}")

    @property
    def managed(self) -> managed_ort.InferenceSession:
        """The session beneath this one, for a program that moves over a line at a time."""
        # A session that has a path comes back by itself after a fork, and in a pickle.
        if self._model_bytes is not None and self.__process != os.getpid():
            self.__managed = _Managed(self._model_bytes, self.__managed_options)
            self.__process = os.getpid()
        return self.__managed

    def run(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[UserData]:
        """Run the model, and return the named outputs, or all for None or an empty list."""
        # Most calls are ones that the core takes as they are, so that is tried first.
        try:
            if run_options is None and (not output_names or output_names == self.__output_names):
                results = self.__managed.run(input_feed)
            elif not output_names or type(output_names) in (list, tuple):
                options = frozen_for_run(run_options)
                results = self.__managed.run(input_feed, output_names or None, options=options)
            else:
                results = None
        except OnnxRuntimeError as error:
            if error.code or not isinstance(error, InvalidArgumentError | ForkError):
                raise failures.of(error) from error
            results = None  # it was refused before the engine was called
        try:
            if results is None:
                names, results = self.__run_adapted(output_names, input_feed, run_options)
                return [results[name].to_python() for name in names]
            outputs = []
            if self.__only_tensors:  # a loop is faster than a comprehension
                for output in results:
                    array = output.numpy()
                    outputs.append(array.copy() if array.nbytes <= _MOST_COPIED else array)
                return outputs
            return [output.to_python() for output in results]
        except OnnxRuntimeError as error:
            raise failures.of(error) from error

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, from values to values."""
        names, results = self.__run_adapted(output_names, input_dict_ort_values, run_options)
        values = {name: OrtValue(results.take(name), self.__types[name]) for name in results.names}
        return [values[name] for name in names]

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on what is bound. The binding then has the outputs."""
        if iobinding._session is not self.__managed:
            raise ValueError("IOBinding must be used with the session that created it.")
        iobinding._run(run_options)

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[UserData], UserData, str], object],
        user_data: UserData,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on a new thread, which then calls `callback(outputs, user_data, error_text)`."""
        feed = feeds.adapted(input_feed, self.managed)

        def work() -> None:
            try:
                outputs, failure = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work, name="managed_ort run_async").start()

    def io_binding(self) -> IOBinding:
        """An empty binding for this session."""
        return IOBinding(self)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs, in model order."""
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in model order."""
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that a run may replace."""
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that the program gave."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers in use, in priority order."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """For each provider in use, the options that it was given."""
        return self._provider_options

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Open the model again on other providers. If that fails, the session stays as it was."""
        self.__open(providers, provider_options)

    def disable_fallback(self) -> None:
        """It has no effect: a run that fails is never repeated on the CPU here."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Stop profiling, and return the path of the trace, or `""` if there is none."""
        try:
            return str(self.managed.end_profiling())
        except InvalidArgumentError:
            return ""

    def __getstate__(self) -> dict[str, Reflected]:
        unopened = dict.fromkeys(["_InferenceSession__managed", "_InferenceSession__process"])
        return vars(self) | (unopened if self._model_bytes else {})

    def __setstate__(self, state: dict[str, Reflected]) -> None:
        vars(self).update(state)
        self.__managed = self.managed

    def __open(self, providers: Providers, provider_options: ProviderOptions) -> None:
        chosen = choosing.wanted(providers, provider_options)
        fields = self._sess_options._frozen(from_bytes=self._model_path is None)
        fields["disabled_optimizers"] = [
            *fields["disabled_optimizers"],
            *self.__disabled_optimizers,
        ]
        model = self._model_bytes or b"" if self._model_path is None else self._model_path
        used: list[managed_ort.SessionOptions] = []

        def open_with(names: choosing.Wanted) -> managed_ort.InferenceSession:
            if names:
                fields.update(providers=list(names.items()), device=None)
            with failures.as_runtime_error:
                used.append(managed_ort.SessionOptions(**fields))
            return _Managed(model, used[-1])

        try:
            session = choosing.open_on(chosen, open_with)
        except OnnxRuntimeError as error:
            raise failures.of(error) from error
        self.__managed, self.__managed_options = session, used[-1]
        self.__process = os.getpid()
        self._provider_options = choosing.in_use(chosen, session)
        self._providers = list(self._provider_options)
        self.__describe(session)

    def __describe(self, session: managed_ort.InferenceSession) -> None:
        self._inputs_meta = [*map(NodeArg, session.input_metadata.values())]
        self._outputs_meta = [*map(NodeArg, session.output_metadata.values())]
        initializers = session.overridable_initializer_metadata
        self._overridable_initializers = [*map(NodeArg, initializers.values())]
        self._model_meta = ModelMetadata(session.model_metadata)
        self.__types = {output.name: output.type for output in self._outputs_meta}
        self.__output_names = list(self.__types)
        self.__only_tensors = all(kind.startswith("tensor") for kind in self.__types.values())

    def __run_adapted(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None
    ) -> tuple[list[str], managed_ort.RunResults]:
        """Serves any call that the official module takes, which may name an output twice."""
        try:
            session, options = self.managed, frozen_for_run(run_options)
            feed = feeds.adapted(input_feed, session)
            if isinstance(output_names, str):
                raise TypeError(f"output_names: expected a list, such as [{output_names!r}]")
            names = [*map(os.fsdecode, output_names or self.__output_names)]
            return names, session.run(feed, list(dict.fromkeys(names)), options=options)
        except OnnxRuntimeError as error:
            raise feeds.refusal(error, input_feed) from error
