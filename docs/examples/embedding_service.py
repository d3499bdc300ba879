"""A web service that embeds text with MiniLM. Needs `pip install aiohttp "tokenizers>=1"`.

    python embedding_service.py model.onnx tokenizer.json
    curl localhost:8080/embed --json '["one text", "another"]'

Both files are in Xenova/all-MiniLM-L6-v2 on Hugging Face.
"""

import asyncio
import sys

import numpy as np
from aiohttp import web
from tokenizers import Padding, Tokenizer, Truncation

from managed_ort import InferenceSession, RunTimeoutError

MOST_TEXTS, MOST_TOKENS = 64, 256
SESSION = web.AppKey("session", InferenceSession)


def make_app(model, vocabulary, timeout=5.0):
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.truncation, tokenizer.padding = Truncation(MOST_TOKENS), Padding()
    encode = tokenizer.compile().encode_batch

    async def lifetime(app):
        async with await asyncio.to_thread(InferenceSession, model) as app[SESSION]:
            yield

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
        mask = np.array([text.attention_mask for text in tokens], np.int64)
        feed = {
            "input_ids": [text.ids for text in tokens],
            "token_type_ids": [text.type_ids for text in tokens],
            "attention_mask": mask,
        }
        try:
            with await request.app[SESSION].run_async(feed, timeout=timeout) as results:
                pooled = (results[0].numpy() * mask[..., None]).sum(axis=1)
        except RunTimeoutError:
            raise web.HTTPServiceUnavailable(text="the model took too long") from None
        return web.json_response((pooled / np.linalg.norm(pooled, axis=1, keepdims=True)).tolist())

    app = web.Application()
    app.cleanup_ctx.append(lifetime)
    app.router.add_post("/embed", embed)
    return app


if __name__ == "__main__":
    # With handler_cancellation, a client that hangs up also stops its run.
    web.run_app(make_app(*sys.argv[1:3]), host="127.0.0.1", handler_cancellation=True)
