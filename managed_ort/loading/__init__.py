"""Opening a model: from what the user gave to a `NativeSession`.

Start reading at `open_model` in `loader.py`. It takes these steps, in this order:

1. `source.py` turns a path, bytes or a file object into a `Source`.
2. `checks.py` refuses a model that the options forbid, and options that would overwrite it.
3. With a `cache_dir`, `cache/` opens an optimised copy that an earlier start saved. Otherwise,
   and in order to fill the cache, `from_source.py` takes the remaining steps.
4. `runtime_model.py` edits the outputs, for `extra_outputs` or a final ZipMap.
5. `with_rewrites.py` makes that graph faster, if a rule of `rewrites/` applies to it.
6. `fallback.py` tries the providers in order, until one of them takes the model.
7. `creation.py` makes the C call that creates the session, once for each such attempt.
8. `describe.py` copies the session's inputs, outputs and metadata into Python objects.
9. `fingerprints.py` confirms that no file of the model was replaced in the meantime.

The result is the class in `native_session.py`. The other files each serve one of these steps.
"""
