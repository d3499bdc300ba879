"""Which wheels have installed the `onnxruntime` package.

Every build of the runtime, such as `onnxruntime-gpu`, installs its files under that one name. So
two builds in one environment overwrite each other.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

PLAIN = "onnxruntime"


def installed(site: Path) -> dict[str, str]:
    """The name and version of each build that pip has recorded in a folder."""
    builds = {}
    for info in sorted(site.glob("*.dist-info")):
        name, _, version = info.stem.lower().partition("-")
        with contextlib.suppress(OSError):
            if name.startswith((PLAIN, "ort_")) and any(
                line.startswith(b"onnxruntime/capi/")
                for line in (info / "RECORD").read_bytes().splitlines()
            ):
                builds[name.replace("_", "-")] = version
    return builds


def reinstalling(builds: Mapping[str, str], versions: str | None = None) -> str:
    """The pip commands that leave one intact build, preferring an accelerator's to the plain one.

    They uninstall every build first, since uninstalling any one removes the files that they share.
    """
    wanted = [name for name in builds if name != PLAIN] or [PLAIN]
    choices = [f'`pip install "{name}{versions or "==" + builds[name]}"`' for name in wanted]
    removal = f"`pip uninstall -y {' '.join(builds)}`, then " if builds else ""
    return removal + " or ".join(choices)


def clash(library: Path) -> str | None:
    """What to tell the user if this library's wheel shares its folder with another."""
    builds = installed(library.parent.parent.parent)  # it lies in onnxruntime/capi/
    if len(builds) < 2:
        return None
    return f"{' and '.join(builds)} have overwritten each other's files. Run {reinstalling(builds)}"
