import hashlib
import io
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from batchwright.store.table import finding_table

SMALL = {
    f"{name}_{end}_pixels": pixels
    for name in ("single_image", "multiple_image", "video")
    for end, pixels in (("min", 1024), ("max", 16384))
}


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def sha256(tensor):
    return hashlib.sha256(tensor.numpy().tobytes()).hexdigest()


def record(question="Hello.", answer="Hi.", **more):
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    return {"conversations": turns, **more}


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(one)}\n" for one in records), encoding="utf-8")
    return path


def noise(seed, width=64, height=64):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def png(image):
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def assert_same(first, second):
    assert first.keys() == second.keys()
    for key, value in first.items():
        if torch.is_tensor(value):
            assert value.dtype == second[key].dtype and torch.equal(value, second[key]), key
        else:
            assert value == second[key], key


def findings_of(root, name):
    """Each sample's messages, by code."""
    found = {}
    for row in finding_table(name, workspace=root).itertuples():
        found.setdefault(row.id, {})[row.code] = row.message
    return found
