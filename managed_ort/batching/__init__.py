"""Merging the requests of many callers into few runs.

Start at `batcher.py`. A request takes these steps:

1. `keys.py` sorts it, by its names and shapes, with the requests that it may merge with.
2. It waits in the `BatchQueue`, where `deadlines.py` refuses it if it can no longer be in time.
3. `plans.py` asks the graph for a proof that its rows are independent. That happens once for each
   shape, and tells where its rows lie in each output and how much work they are.
4. `choosing.py` picks the companions of the oldest request.
5. A `Batch` joins their inputs (`merge.py`), runs the model, and cuts the outputs (`split.py`).

No proof covers padding, so `padding_check.py` compares the first padded batches with single runs.
"""
