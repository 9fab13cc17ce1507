import tomllib

import numpy as np
from PIL import Image

from tests.helpers import model_from_text, normal, save_model

OLD, NEW = "onnxruntime@1.22.1", "onnxruntime@1.32.0"
EXACT = "gives what your own run got, bit for bit"
NETWORK = """g (float[{batch},3,24,32] x) => (float[{batch},4,165] y) {{
    first = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    rectified = Relu (first)
    second = Conv <strides = [2, 2]> (rectified, w2)
    scores = Sigmoid (second)
    y = Reshape (scores, flat)
}}"""


def save_network(path, batch=1, seed=0):
    weights = {"w1": normal(8, 3, 3, 3, seed=seed, scale=0.3), "w2": normal(4, 8, 3, 3, seed=1, scale=0.2)}
    model = model_from_text(NETWORK.format(batch=batch), b1=normal(8), flat=np.array([0, 4, -1]), **weights)
    return save_model(model, path)


def save_pictures(folder, count=4):
    """Of other sizes than the network's, with the `dataset.txt` that lists them."""
    (folder / "photos").mkdir()
    for number in range(count):
        coarse = np.random.default_rng(number).integers(0, 256, (9, 11, 3), np.uint8)
        picture = Image.fromarray(coarse).resize((70 + 9 * number, 53), Image.Resampling.BICUBIC)
        picture.save(folder / f"photos/{number}.png")
    (folder / "dataset.txt").write_text("".join(f"./photos/{number}.png\n" for number in range(count)))


def case_file(folder):
    return tomllib.loads((folder / "case.toml").read_text())


def samples_in(folder):
    return [dict(np.load(path)) for path in sorted(folder.iterdir(), key=lambda path: int(path.stem))]
