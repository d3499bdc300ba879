"""Running a loaded model.

Start at `runner.py`. A run has three steps:

1. `Runner.check` turns the caller's arguments into a `Request`, which belongs to a `Signature`.
2. `execute` fills a native call with the request's values, and calls the runtime.
3. `results_of` wraps the outputs in `RunResults`.

Before step 1, the runner tries `fast_path/`, which serves repeated runs of a small graph from a
`Binding` of its own.

`IoBinding` and `PreparedRun` keep a `Binding`, which is a request that serves many runs.
`run_async` gives its request to a worker thread, as a `Job`.
A session with `graph_capture` hands step 2 to `capture/`.
"""
