"""Export a PyTorch image classifier, with a sample of its inputs and outputs to check it by.

    pip install torch onnx onnxscript transformers
    python export_resnet.py

It writes resnet50.onnx, inputs.npz and pytorch.npz into the working directory.
"""

import json

import numpy as np
import torch
from transformers import AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
labels = [model.config.id2label[index] for index in range(model.config.num_labels)]

pixels = torch.randn(2, 3, 224, 224)
program = torch.onnx.export(
    model,
    (pixels,),
    input_names=["pixels"],
    output_names=["logits"],
    dynamic_shapes=[{0: "batch"}],
    dynamo=True,
)
program.model.metadata_props["labels"] = json.dumps(labels)
program.save("resnet50.onnx")

np.savez("inputs.npz", pixels=pixels.numpy())
np.savez("pytorch.npz", logits=model(pixels).logits.detach().numpy())
