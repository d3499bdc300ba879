"""A web service that embeds text with MiniLM. Needs `pip install aiohttp tokenizers`.

    python embedding_service.py model.onnx tokenizer.json
    curl localhost:8080/embed --json '["one text", "another"]'

Both files are in Xenova/all-MiniLM-L6-v2 on Hugging Face.
"""

import asyncio
import sys

import numpy as np
import tokenizers
from aiohttp import web

from managed_ort import Batcher, InferenceSession, QueueFullError, RunTimeoutError

MOST_TEXTS, MOST_TOKENS = 64, 256
BATCHER = web.AppKey("batcher", Batcher)


def load_tokenizer(vocabulary):
    """A tokenizer that cuts long texts and pads nothing, since the batcher pads."""
    tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary))
    if tokenizers.__version__.startswith("0."):
        tokenizer.enable_truncation(MOST_TOKENS)
        tokenizer.no_padding()
        return tokenizer
    tokenizer.truncation = tokenizers.Truncation(MOST_TOKENS)
    tokenizer.padding = None
    return tokenizer.compile()


def make_app(model, vocabulary, timeout=5.0):
    encode = load_tokenizer(vocabulary).encode_batch

    async def lifetime(app):
        async with (
            await InferenceSession.open_async(model) as session,
            session.batcher(pad={"input_ids": 0}, max_waiting=1024) as app[BATCHER],
        ):
            yield

    async def vector(text):
        """Each text is a request, and the batcher merges those of similar length."""
        feed = {
            "input_ids": [text.ids],
            "token_type_ids": [text.type_ids],
            "attention_mask": [text.attention_mask],
        }
        with await app[BATCHER].run_async(feed, timeout=timeout) as results:
            pooled = results[0].numpy()[0].mean(axis=0)
        return (pooled / np.linalg.norm(pooled)).tolist()

    async def embed(request):
        try:
            texts = await request.json()
            if not (isinstance(texts, list) and 0 < len(texts) <= MOST_TEXTS):
                raise TypeError
            tokens = await asyncio.to_thread(encode, texts)
        except (TypeError, ValueError):
            raise web.HTTPBadRequest(
                text=f"send a JSON list of 1 to {MOST_TEXTS} strings"
            ) from None
        try:
            async with asyncio.TaskGroup() as group:  # if one fails, the others leave the queue
                vectors = [group.create_task(vector(text)) for text in tokens]
        except* (RunTimeoutError, QueueFullError):
            raise web.HTTPServiceUnavailable(text="the service is too busy") from None
        return web.json_response([task.result() for task in vectors])

    app = web.Application()
    app.cleanup_ctx.append(lifetime)
    app.router.add_post("/embed", embed)
    return app


if __name__ == "__main__":
    # With handler_cancellation, a client that hangs up also stops its run.
    web.run_app(make_app(*sys.argv[1:3]), host="127.0.0.1", handler_cancellation=True)
