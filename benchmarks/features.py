"""Adapters, sparse tensors and the other less common features, where both bindings have them."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import scipy.sparse

import managed_ort
from benchmarks.harness import race
from benchmarks.workloads import both, noise
from tests import models, real_models


def adapters():
    for name, width, layers, rows in ("one tiny layer", 16, 1, 1), ("12 layers of 768", 768, 12, 8):
        parts = {"a": noise(width, 8) / width, "b": noise(8, width)}
        parameters = {f"{part}{n}": parts[part] for part in parts for n in range(layers)}
        model = models.with_lora(noise(width, width) / width**0.5 / 2, layers)
        with tempfile.TemporaryDirectory() as folder, both(model, 1) as sessions:
            file = models.save_adapter(Path(folder, "lora.onnx_adapter"), parameters)
            yield _adapted(name, *sessions, file, {"x0": noise(rows, width)})


def _adapted(name, ours, theirs, file, feed):
    adapter, official = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    adapter.Load(str(file))
    official.add_active_adapter(adapter)
    options = managed_ort.RunOptions(adapters=managed_ort.LoraAdapter(file))
    return race(
        f"run with a LoRA adapter, {name}",
        lambda: ours.run(feed, options=options)[0].numpy(),
        lambda: theirs.run(None, feed, official)[0],
    )


def sparse():
    """The official binding takes no SciPy matrix, so its side widens the indices and wraps them."""
    cpu = onnxruntime.OrtDevice.make("cpu", 0)

    def official(matrix):
        indices = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
        tensor = onnxruntime.SparseTensor.sparse_csr_from_numpy(
            matrix.shape, matrix.data, *indices, cpu
        )
        return onnxruntime.OrtValue.ort_value_from_sparse_tensor(tensor), tensor, indices

    with both(models.sparse_product(noise(20_000, 128)), 1) as (ours, theirs):
        for rows in 10, 1000:
            matrix = scipy.sparse.random_array(
                (rows, 20_000), density=0.005, dtype=np.float32, rng=0
            ).tocsr()
            mine, wrapped = managed_ort.OrtValue.from_sparse(matrix), official(matrix)
            for form, given, wrap in (
                ("a SciPy matrix", matrix, lambda matrix=matrix: official(matrix)),
                ("a sparse OrtValue", mine, lambda wrapped=wrapped: wrapped),
            ):

                def run_theirs(wrap=wrap):
                    value, *_kept = wrap()
                    return theirs.run_with_ort_values(["y"], {"x": value})[0].numpy()

                yield race(
                    f"run on {form} of {rows:,} rows",
                    lambda given=given: ours.run({"x": given})[0].numpy(),
                    run_theirs,
                )


def trimming():
    """The official binding can shrink its arena only at the end of a run."""
    feed, shrinking = real_models.minilm_feed(128, 8), onnxruntime.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    with both(real_models.minilm(), 1) as (ours, theirs):
        yield race(
            "a large run, then trim, MiniLM",
            lambda: (ours.run(feed)[0].numpy(), ours.trim())[0],
            lambda: theirs.run(None, feed, shrinking)[0],
            rounds=9,
            warm_up=1,
        )


GROUPS = [adapters, sparse, trimming]
