"""Opening a model from its own file or bytes, as opposed to from the cache."""

from managed_ort.loading.checks import files_read
from managed_ort.loading.describe import describe
from managed_ort.loading.fingerprints import Fingerprints, confirm_unchanged, quick_fingerprint
from managed_ort.loading.native_session import NativeSession
from managed_ort.loading.runtime_model import prepare_for_runtime
from managed_ort.loading.source import Source
from managed_ort.loading.with_rewrites import open_with_rewrites
from managed_ort.options.session import SessionOptions


def open_from_source(source: Source, options: SessionOptions) -> NativeSession:
    """Read the graph, have the runtime load the model, and describe the session.

    We and the runtime each read the model's files. If one is replaced in between, our facts would
    be about another graph than the one that runs, so that raises `FileChangedError`.
    """
    analysis = source.analysis
    files = _fingerprint_files(source, options)
    model = prepare_for_runtime(source)
    opened, rewrites = open_with_rewrites(model, options)
    description = describe(opened.handle)._replace(rewrites=rewrites)
    if analysis.output_edits:
        description = analysis.output_edits.restore_declared_types(description)
    return NativeSession(
        handle=opened.handle,
        providers=opened.providers,
        cuda_index=opened.cuda_index,
        capture_device=opened.capture_device,
        description=description,
        facts=analysis.facts,
        outline=analysis.outline,
        files=confirm_unchanged(files),
        source=source,
        options=options,
    )


def _fingerprint_files(source: Source, options: SessionOptions) -> Fingerprints:
    """Fingerprint each file that the runtime will read. It reports a missing one by itself."""
    files = dict(source.fingerprints)
    for file in files_read(source, options):
        if str(file) not in files and file.is_file():
            files[str(file)] = quick_fingerprint(file)
    return files
