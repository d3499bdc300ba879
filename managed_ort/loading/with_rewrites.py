"""Loading a model with the graph rewrites that suit it. This file alone uses `rewrites/`."""

import platform
from collections.abc import Mapping

from managed_ort._native import library
from managed_ort.environment import process
from managed_ort.environment.logs import logger
from managed_ort.errors import OnnxRuntimeError, clear_our_frames
from managed_ort.loading import config_keys, providers
from managed_ort.loading.fallback import HandleAndProviders, open_on_first_working_provider
from managed_ort.loading.model_input import MAX_BYTES
from managed_ort.loading.native_options import intra_op_thread_count
from managed_ort.loading.runtime_model import RuntimeModel, edited_copy
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.model_file import writer
from managed_ort.model_file.wire import size_of
from managed_ort.options.session import GraphOptimization, SessionOptions
from managed_ort.rewrites.catalog import RULES, Target, is_worth_a_try
from managed_ort.rewrites.clues import Outline

Opened = tuple[HandleAndProviders, Mapping[str, int]]  # with how often each rule was applied


def open_with_rewrites(model: RuntimeModel, options: SessionOptions) -> Opened:
    """Load the rewritten model. If no rule applies or the runtime refuses it, load the original."""
    refusal = None
    outline = Outline(model.source.analysis.outline or b"")
    if _should_try(outline, options):
        try:
            if opened := _open_rewritten(model, outline, options):
                return opened
        except OnnxRuntimeError as error:
            clear_our_frames(error)
            refusal = str(error)
    original = open_on_first_working_provider(model, options)  # raises if the model is at fault
    if refusal is not None:
        logger().warning("%s runs without rewrites, which failed: %s", str(model.source), refusal)
    return original, FrozenMap()


def cache_key(options: SessionOptions) -> object:
    """A value whose `repr` has all that decides the rewrites, beyond the model and the options."""
    return [(rule.name, rule.revision) for rule in RULES], _target(options)


def _should_try(outline: Outline, options: SessionOptions) -> bool:
    # The rules count on the runtime's optimisers to fold, fuse and lay out what they write.
    fully_optimized = options.graph_optimization is GraphOptimization.ALL and not (
        options.disabled_optimizers or config_keys.DISABLED_OPTIMIZERS in options.config
    )
    if not (options.rewrite and fully_optimized and is_worth_a_try(outline)):
        return False
    wanted, _ = providers.find_candidates(options)
    return bool(wanted) and providers.only_cpu(wanted)


def _target(options: SessionOptions) -> Target:
    is_x86_64 = platform.machine().lower() in ("x86_64", "amd64")
    return Target(intra_op_thread_count(options), is_x86_64, library.load().release)


def _open_rewritten(
    model: RuntimeModel, outline: Outline, options: SessionOptions
) -> Opened | None:
    # These are large, and most models never need them. A fork waits for native work, so a child
    # never inherits them half imported.
    with process.native_work():
        from managed_ort.graph.reading import read_model
        from managed_ort.rewrites.rewriting import rewrite

    source = model.source
    if model.data is None and source.analysis.external_files:
        model = edited_copy(source)  # which can be loaded as bytes
    with model.opened() as file:
        rewritten = rewrite(
            read_model(file), outline, _target(options), options.shared_initializers.keys()
        )
        if rewritten is None or sum(map(size_of, rewritten.pieces)) > MAX_BYTES:
            return None
        model = model._replace(data=writer.joined(rewritten.pieces))
    counts = FrozenMap(rewritten.counts)
    del rewritten  # and the new weights with it, before the runtime makes its own copies
    return open_on_first_working_provider(model, options), counts
