"""Score a partitioned data set on dask.distributed, with one session in each worker.

    python dask_scoring.py model.onnx

The model takes `x: float32[batch, 4]`. On a real cluster, every worker must see its path.
"""

import sys
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, get_worker

from managed_ort import InferenceSession, SessionOptions, live_handles


class Model(WorkerPlugin):
    """Opens the session when a worker starts, a later one too, and closes it when that ends."""

    name = "model"

    def __init__(self, path):
        self.path = Path(path).absolute()

    def setup(self, worker):
        # Dask's own threads run partitions side by side, so the session needs none.
        self.session = InferenceSession(self.path, SessionOptions(intra_op_threads=1))

    def teardown(self, worker):
        self.session.close()


def score(partition):
    return get_worker().plugins[Model.name].session.run({"x": partition})[0].numpy()


if __name__ == "__main__":
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Model(sys.argv[1]))
        rows = da.ones((80_000, 4), dtype=np.float32, chunks=(10_000, 4))
        scores = rows.map_blocks(score, meta=np.empty((0, 4), np.float32))
        print("mean score", scores.mean().compute())
        print("sessions per worker", *client.run(lambda: live_handles()["session"]).values())
