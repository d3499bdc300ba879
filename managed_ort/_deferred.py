"""The rest of what a first session needs, which is imported while the runtime starts.

The two take about as long, and the runtime does not need the GIL for it.
"""

from managed_ort.execution import dispatcher, load_control

__all__ = ["dispatcher", "load_control"]
