"""The official module's `InferenceSession`, built on a managed one."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

import managed_ort
from managed_ort import InvalidArgumentError, OnnxRuntimeError
from managed_ort._untyped import UserData
from managed_ort.compat import failures, lacking, opening
from managed_ort.compat.binding import IOBinding, run_binding
from managed_ort.compat.feeds import Feed, FeedConverter
from managed_ort.compat.metadata import ModelMetadata, NodeArg
from managed_ort.compat.options import (
    SessionOptions,
    managed_session_options,
    providers_to_name,
    with_external_initializers,
)
from managed_ort.compat.providers import CPU, options_in_use, parse_providers, warn
from managed_ort.compat.run_options import RunOptions, managed_run_options
from managed_ort.compat.values import OrtValue

Names = Iterable[str] | None
Providers = Sequence[str | tuple[str, Mapping[str, object]]] | None
ProviderOptions = Sequence[Mapping[str, object]] | None


class InferenceSession:
    """A loaded model. It is released with the last reference to it, or to `managed`."""

    # Programs subclass this class and add private names of their own. To avoid a clash, each of
    # our private names either exists in the official class too, or starts with two underscores.
    _model_path: str | None
    _model_bytes: bytes | None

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
        self.__model = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        )
        self._model_path = self.__model if isinstance(self.__model, str) else None
        self._model_bytes = self.__model if isinstance(self.__model, bytes) else None
        self._sess_options = copy.copy(sess_options or SessionOptions())
        try:
            self.__open(providers, provider_options)
        except (ValueError, RuntimeError) as error:
            # The official module falls back to the CPU on these two classes, which a bad list of
            # providers raises. A fault in the model raises another class.
            if not (providers and int(kwargs.get("enable_fallback", 1))):
                raise
            self.__open([CPU], None)
            warn(f"Falling back to {CPU}: {error}")

    @property
    def managed(self) -> managed_ort.InferenceSession:
        """The managed session behind this one, so that a program can be ported line by line."""
        return self.__holder.session()

    def run(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[UserData]:
        """Run the model and return the named outputs. None or an empty list asks for them all."""
        names = self.__names_of(output_names)
        results = self.__run(names, input_feed, run_options)
        outputs = results if names is None else map(results.__getitem__, names)
        try:
            return [output.to_python() for output in outputs]
        except OnnxRuntimeError as error:
            raise failures.official_error(error) from error

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, but the inputs and the outputs are `OrtValue` objects."""
        names = self.__names_of(output_names)
        results = self.__run(names, input_dict_ort_values, run_options)
        types = self.__output_types
        values = {name: OrtValue(results.take(name), types[name]) for name in results.names}
        return [values[name] for name in names or values]

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on what is bound. The binding then has the outputs."""
        run_binding(iobinding, self.__holder.session(), run_options)

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[UserData], UserData, str], object],
        user_data: UserData,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on a new thread, which then calls `callback(outputs, user_data, error_text)`."""
        self.__feeds.require_inputs(input_feed)
        feed = dict(input_feed)  # The program may reuse its dict as soon as this call returns.

        def work() -> None:
            try:
                outputs = InferenceSession.run(self, output_names, feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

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
        """Do nothing, because compat never repeats a failed run on the CPU."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Stop profiling, and return the path of the trace, or `""` if there is none."""
        try:
            return str(self.managed.end_profiling())
        except InvalidArgumentError:
            return ""

    def __open(self, providers: Providers, provider_options: ProviderOptions) -> None:
        choice = parse_providers(providers, provider_options)
        if not choice:
            choice = providers_to_name(self._sess_options)
        elif self._sess_options.has_providers():
            warn("The `providers` argument is used in place of those in the SessionOptions.")
        options = managed_session_options(
            self._sess_options,
            from_bytes=self._model_bytes is not None,
            disabled_optimizers=self.__disabled_optimizers,
        )
        try:
            model, options = with_external_initializers(self._sess_options, self.__model, options)
            self.__holder = opening.open_on(choice, model, options)
        except OnnxRuntimeError as error:
            raise failures.official_error(error) from error
        session = self.__holder.session()
        self._provider_options = options_in_use(choice, session)
        self._providers = list(self._provider_options)
        self._inputs_meta = [NodeArg(node) for node in session.input_metadata.values()]
        self._outputs_meta = [NodeArg(node) for node in session.output_metadata.values()]
        initializers = session.overridable_initializer_metadata
        self._overridable_initializers = [NodeArg(node) for node in initializers.values()]
        self._model_meta = ModelMetadata(session.model_metadata)
        self.__output_types = {output.name: output.type for output in self._outputs_meta}
        self.__output_names = list(session.output_names)
        self.__feeds = FeedConverter(session)

    def __names_of(self, output_names: Names) -> list[str] | None:
        """The names that were asked for, or None if that is every output in the model's order."""
        if output_names is None:
            return None
        if isinstance(output_names, str):
            raise TypeError(f"output_names: expected a list, such as [{output_names!r}]")
        names = list(output_names)
        if not names or names == self.__output_names:
            return None
        return [os.fsdecode(name) for name in names]

    def __run(
        self, names: list[str] | None, input_feed: Feed, run_options: RunOptions | None
    ) -> managed_ort.RunResults:
        feed = self.__feeds.convert(input_feed)
        options = managed_run_options(run_options)
        # The official module lets a program name an output twice, and a managed session does not.
        distinct_names = None if names is None else tuple(dict.fromkeys(names))
        try:
            return self.__holder.session().run(feed, distinct_names, options=options)
        except OnnxRuntimeError as error:
            raise self.__feeds.official_error(error, input_feed) from error
