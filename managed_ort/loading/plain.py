"""Opening a model without the cache."""

from typing import NamedTuple

from managed_ort.loading import fingerprints
from managed_ort.loading.describe import describe
from managed_ort.loading.files import files_read
from managed_ort.loading.fingerprints import Fingerprints
from managed_ort.loading.opening import Opened, open_session
from managed_ort.loading.source import Source
from managed_ort.metadata.model import Description
from managed_ort.model_file.facts import Facts
from managed_ort.options.session import SessionOptions


class Loaded(NamedTuple):
    opened: Opened
    description: Description
    facts: Facts
    files: Fingerprints  # of all that it was read from


def load(source: Source, options: SessionOptions) -> Loaded:
    """Raises `ChangedError` unless the runtime read the same files as we did."""
    facts, files = source.facts, dict(source.files)
    for file in files_read(source, options):
        if str(file) not in files and file.is_file():  # the runtime will name one that is missing
            files[str(file)] = fingerprints.glance(file)
    opened = open_session(source, options)
    description = describe(opened.session)
    if source.rewrite:
        description = source.rewrite.as_declared(description)
    return Loaded(opened, description, facts, fingerprints.confirm(files))
