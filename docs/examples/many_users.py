"""Continue several texts at once, with a GPT-2 as optimum exports it. Their steps share batches.

optimum-cli export onnx -m distilbert/distilgpt2 --task text-generation-with-past gpt2
python many_users.py gpt2 "The capital of France is" "Once upon a time there was a"
"""

import asyncio
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from managed_ort import InferenceSession


def caches_of(session):
    return [name for name in session.input_names if name.startswith("past_key_values.")]


def open_batcher(session):
    """The model appends to its caches, so they and the mask are padded on the left.

    `input_ids` is not padded. Only requests with equally many new tokens then merge, which keeps
    each mask in line with its cache.
    """
    padding = dict.fromkeys(["attention_mask", *caches_of(session)], 0)
    return session.batcher(pad=padding, pad_side="left")


async def generate(session, batcher, prompt, count):
    """The prompt's tokens, followed by `count` more. Each is the likeliest one."""
    empty = {}
    for name in caches_of(session):
        cache = session.input_metadata[name]
        _, heads, _, width = cache.shape
        empty[name] = np.zeros((1, heads, 0, width), cache.dtype)
    carry = {name.replace("past_key_values", "present"): name for name in empty}

    tokens = list(prompt)
    seen = 0
    with batcher.stream(empty, carry=carry) as stream:
        for _ in range(count):
            feed = {
                "input_ids": np.array([tokens[seen:]]),
                "position_ids": np.arange(seen, len(tokens))[None],
                "attention_mask": np.ones((1, len(tokens)), np.int64),
            }
            results = await stream.run_async(feed, ["logits"])
            seen = len(tokens)
            tokens.append(int(results["logits"].numpy()[0, -1].argmax()))
    return tokens


async def main(folder, texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.x needs this step, and 0.x does not have it
        tokenizer = tokenizer.compile()
    with InferenceSession(folder / "model.onnx") as session, open_batcher(session) as batcher:
        users = [generate(session, batcher, tokenizer.encode(text).ids, 20) for text in texts]
        for tokens in await asyncio.gather(*users):
            print(repr(tokenizer.decode(tokens)))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
