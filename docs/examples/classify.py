"""Say what each picture shows, with the model that export_resnet.py writes.

Needs `pip install pillow`.

    python classify.py resnet50.onnx flower.jpg china.jpg
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from managed_ort import InferenceSession, SessionOptions

MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])


def read_picture(path):
    """The middle of a picture, as float32[1, 3, 224, 224] and scaled as in training."""
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file).convert("RGB")
    square = ImageOps.fit(upright, (256, 256)).crop((16, 16, 240, 240))
    pixels = (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[np.newaxis]


def classify(model, paths, provider):
    with InferenceSession(model, SessionOptions(providers=[provider])) as session:
        labels = json.loads(session.model_metadata.custom_metadata["labels"])
        for path in paths:
            results = session.run({"pixels": read_picture(path)})
            logits = results["logits"].numpy()[0]
            print(f"{path.name}: {labels[logits.argmax()]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("pictures", nargs="+", type=Path)
    parser.add_argument("--provider", default="cpu")
    arguments = parser.parse_args()
    classify(arguments.model, arguments.pictures, arguments.provider)
