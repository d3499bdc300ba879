"""Answer a prompt with an encoder and a decoder, as optimum exports T5.

    optimum-cli export onnx -m google-t5/t5-small --task text2text-generation-with-past t5
    python translate.py t5 "translate English to German: The house is wonderful."

It needs one_user.py beside it, and `pip install tokenizers`.
"""

import json
import sys
from pathlib import Path

from one_user import load_tokenizer

from managed_ort import InferenceSession

MAX_TOKENS = 100


def answer(encoder, first_step, next_step, prompt, config):
    mask = [[1] * len(prompt)]
    (hidden,) = encoder.run({"input_ids": [prompt], "attention_mask": mask})
    results = first_step.run(
        {
            "input_ids": [[config["decoder_start_token_id"]]],
            "encoder_hidden_states": hidden,
            "encoder_attention_mask": mask,
        }
    )

    initial = {"encoder_attention_mask": mask}
    carry = {}
    for name in next_step.input_names:
        if name.startswith("past_key_values."):
            present = name.replace("past_key_values", "present")
            initial[name] = results[present]
            if ".decoder." in name:
                carry[present] = name

    tokens = []
    with next_step.stream(initial, carry=carry) as stream:
        for _ in range(MAX_TOKENS):
            token = int(results["logits"].numpy()[0, -1].argmax())
            if token == config["eos_token_id"]:
                break
            tokens.append(token)
            results = stream.run({"input_ids": [[token]]}, ["logits"])
    return tokens


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    tokenizer = load_tokenizer(folder)
    config = json.loads((folder / "config.json").read_text())
    with (
        InferenceSession(folder / "encoder_model.onnx") as encoder,
        InferenceSession(folder / "decoder_model.onnx") as first_step,
        InferenceSession(folder / "decoder_with_past_model.onnx") as next_step,
    ):
        prompt = list(tokenizer.encode(sys.argv[2]).ids)
        print(repr(tokenizer.decode(answer(encoder, first_step, next_step, prompt, config))))
