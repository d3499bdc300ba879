"""Opening a model without the cache."""

from managed_ort.errors import InvalidModelError
from managed_ort.loading.describe import describe
from managed_ort.loading.opening import Opened, open_session
from managed_ort.loading.source import Source
from managed_ort.metadata.model import Description
from managed_ort.model_file.facts import Facts, facts_of
from managed_ort.options.session import SessionOptions

Loaded = tuple[Opened, Description, Facts]


def open_and_describe(source: Source, options: SessionOptions) -> Loaded:
    facts = Facts()
    if not source.ort_format:
        try:
            with source.reading() as model:
                facts = facts_of(model)
        except InvalidModelError as error:
            raise error._about(f"cannot load {source}") from None
    opened = open_session(source, options)
    return opened, describe(opened.session), facts
