"""The model cache of `SessionOptions.cache_dir`: optimise once, then map the weights from disk.

`lookup.py` finds or builds the entry for a model, and opens it. `entry.py` reads and writes one
entry, and `folder.py` keeps the folder tidy. Any number of processes may share a folder. A failure
of the cache is never an error, since the model is then opened from its source.
"""
