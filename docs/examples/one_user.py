"""Continue a text, with a GPT-2 as optimum exports it. Needs `pip install tokenizers`.

    optimum-cli export onnx -m distilbert/distilgpt2 --task text-generation-with-past gpt2
    python one_user.py gpt2 "The capital of France is"

It always takes the likeliest token.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from managed_ort import InferenceSession


def load_tokenizer(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # tokenizers 1.x needs this step, and 0.x does not have it.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def empty_cache(session):
    cache = {}
    for name, node in session.input_metadata.items():
        if name.startswith("past_key_values."):
            _, heads, _, width = node.shape
            cache[name] = np.zeros((1, heads, 0, width), node.dtype)
    return cache


def generate(session, prompt, end_token):
    cache = empty_cache(session)
    carry = {name.replace("past_key_values", "present"): name for name in cache}
    with session.stream(cache, carry=carry) as stream:
        new = prompt
        length = len(prompt)
        while True:
            feed = {
                "input_ids": [new],
                "position_ids": [list(range(length - len(new), length))],
                "attention_mask": np.ones((1, length), np.int64),
            }
            logits = stream.run(feed, ["logits"])[0].numpy()
            token = int(logits[0, -1].argmax())
            if token == end_token:
                return
            yield token
            new = [token]
            length += 1


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    text = sys.argv[2]
    tokenizer = load_tokenizer(folder)
    config = json.loads((folder / "config.json").read_text())
    with InferenceSession(folder / "model.onnx") as session:
        prompt = list(tokenizer.encode(text).ids)
        tokens = list(itertools.islice(generate(session, prompt, config["eos_token_id"]), 20))
    print(repr(text + tokenizer.decode(tokens)))
