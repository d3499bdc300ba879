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
        # The workers use the cores, so a session needs one thread. The batcher keeps it open, and
        # merges the small partitions that Dask's threads bring at the same time.
        with InferenceSession(self.path, SessionOptions(intra_op_threads=1)) as session:
            self.batcher = session.batcher(max_batch=4096)

    def teardown(self, worker):
        self.batcher.close()


def score(partition):
    return get_worker().plugins[Model.name].batcher.run({"x": partition})[0].numpy()


if __name__ == "__main__":
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=4, **local) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Model(sys.argv[1]))
        rows = da.linspace(0, 2, 80_000, dtype=np.float32, chunks=2000).reshape(-1, 4)
        scores = rows.map_blocks(score, meta=np.empty((0, 4), np.float32))
        print("mean score", round(float(scores.mean().compute()), 3))
        print("sessions per worker", *client.run(lambda: live_handles()["session"]).values())
