"""The files that a model is made of, and whether they have changed."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from managed_ort.loading.source import Source


def external_files(source: Source) -> list[str]:
    """The external data that a model names."""
    if source.ort_format:
        return []
    with source.reading() as model:
        return model.external_files()


def data_files(source: Source) -> list[Path]:
    """Where that data is, if the model may read any."""
    return [source.data_dir / name for name in external_files(source)] if source.data_dir else []


def files_of(source: Source) -> list[Path]:
    return [*filter(None, [source.path]), *data_files(source)]


class Version(NamedTuple):
    """A model's files at one moment. Finding its external data is left until it is needed."""

    moment: int
    stamp: tuple[int, ...] | None

    @classmethod
    def of(cls, source: Source) -> "Version":
        with contextlib.suppress(OSError):
            if status := source.path and source.path.stat():
                return cls(time.time_ns(), (status.st_ino, status.st_size, status.st_mtime_ns))
        return cls(time.time_ns(), None)

    def still_holds(self, source: Source) -> bool:
        now = Version.of(source)
        return now.stamp == self.stamp and not any(
            file.exists() and self.moment <= file.stat().st_ctime_ns <= now.moment
            for file in data_files(source)
        )
