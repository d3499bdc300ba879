"""A FastAPI service that embeds text, reports metrics, and swaps its model while it serves.

Needs `pip install fastapi uvicorn tokenizers`.

    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir minilm
    python embedding_api.py minilm/onnx/model.onnx minilm/tokenizer.json
    curl localhost:8000/embed --json '["a small cat", "a kitten"]'
"""

import asyncio
import contextlib
import sys
from typing import Annotated

import numpy as np
import tokenizers
import uvicorn
from fastapi import Body, FastAPI, HTTPException
from fastapi.responses import PlainTextResponse
from pydantic import StringConstraints

from managed_ort import (
    InferenceSession,
    OnnxRuntimeError,
    QueueFullError,
    RunTimeoutError,
    SessionOptions,
)

MAX_TOKENS = 256
Text = Annotated[str, StringConstraints(max_length=10_000)]
Texts = Annotated[list[Text], Body(min_length=1, max_length=64)]


def load_tokenizer(path):
    """A tokenizer that cuts long texts and pads nothing, since the batcher pads."""
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if tokenizers.__version__.startswith("0."):
        tokenizer.enable_truncation(MAX_TOKENS)
        tokenizer.no_padding()
        return tokenizer
    tokenizer.truncation = tokenizers.Truncation(MAX_TOKENS)
    tokenizer.padding = None
    return tokenizer.compile()


def feed_of(tokens):
    return {
        "input_ids": [tokens.ids],
        "attention_mask": [tokens.attention_mask],
        "token_type_ids": [tokens.type_ids],
    }


async def open_batcher(model, sample):
    options = SessionOptions(intra_op_threads=1)
    async with await InferenceSession.open_async(model, options) as session:
        await session.run_async(feed_of(sample))  # raises if the model takes other inputs
        return session.batcher(pad={"input_ids": 0}, max_waiting=1024)


def make_app(model, vocabulary, timeout=5.0):
    tokenizer = load_tokenizer(vocabulary)
    sample = tokenizer.encode("a sample")

    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.batcher = await open_batcher(model, sample)
        yield
        app.state.batcher.close()

    app = FastAPI(lifespan=lifespan)

    async def vector_of(tokens):
        results = await app.state.batcher.run_async(feed_of(tokens), timeout=timeout)
        mean = results["last_hidden_state"].numpy()[0].mean(axis=0)
        return (mean / np.linalg.norm(mean)).tolist()

    @app.post("/embed")
    async def embed(texts: Texts):
        encoded = await asyncio.to_thread(tokenizer.encode_batch, texts)
        try:
            async with asyncio.TaskGroup() as group:  # if one text fails, the rest are cancelled
                tasks = [group.create_task(vector_of(tokens)) for tokens in encoded]
        except* (QueueFullError, RunTimeoutError):
            raise HTTPException(503, "the service is too busy") from None
        return [task.result() for task in tasks]

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics():
        counts = app.state.batcher.statistics.to_dict()
        counts["ran_alone"] = sum(counts["ran_alone"].values())
        return "".join(f"embedder_{name} {value}\n" for name, value in counts.items())

    @app.post("/reload")
    async def reload():
        try:
            new = await open_batcher(model, sample)
        except OnnxRuntimeError as error:
            raise HTTPException(500, f"the old model stays: {error}") from None
        old = app.state.batcher
        app.state.batcher = new
        old.close()
        return "reloaded"

    return app


if __name__ == "__main__":
    uvicorn.run(make_app(sys.argv[1], sys.argv[2]), host="127.0.0.1")
