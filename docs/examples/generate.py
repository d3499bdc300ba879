"""Continue a text with a decoder whose cache is updated in place.

    python generate.py smollm2.onnx tokenizer.json "The capital of France is"

make_decoder.py writes the model. Needs `pip install tokenizers`.
"""

import itertools
import sys

import numpy as np
from tokenizers import Tokenizer

from managed_ort import InferenceSession


def generate(session, prompt, capacity=512):
    """The most likely next tokens, until the cache is full."""
    with session.create_io_binding() as binding:
        binding.bind_output("logits")
        for name, node in session.input_metadata.items():
            if name.startswith("past."):
                _, heads, _, width = node.shape
                cache = np.zeros((1, heads, capacity, width), node.dtype)
                binding.bind_input(name, cache)
                binding.bind_output(name.replace("past", "present"), cache)
        new = prompt
        for length in range(len(prompt), capacity + 1):
            binding.bind_input("input_ids", np.array([new], np.int64))
            binding.bind_input("attention_mask", np.ones((1, length), np.int64))
            new = [int(binding.run()["logits"].numpy().argmax())]
            yield new[0]


if __name__ == "__main__":
    model, vocabulary, text = sys.argv[1:]
    tokenizer = Tokenizer.from_file(vocabulary)
    if hasattr(tokenizer, "compile"):  # tokenizers 1.x needs this step, and 0.x does not have it
        tokenizer = tokenizer.compile()
    with InferenceSession(model) as session:
        tokens = list(itertools.islice(generate(session, tokenizer.encode(text).ids), 16))
    print(ascii(text + tokenizer.decode(tokens)))
