from pathlib import Path

import pandas as pd

from tests.helpers import model_from_text, save_model

GOOD = str(Path(__file__).with_name("planted.toml"))
BAD = f"{GOOD}:fault=scale"


def two_node_model(operator):
    return model_from_text(f"g (float[1,3,4,4] x) => (float[1,3,4,4] y) {{ t = Neg(x) y = {operator}(t) }}")


def write_models(folder, operators=("Abs", "Relu", "Sigmoid", "Tanh")):
    for operator in operators:
        save_model(two_node_model(operator), folder / f"{operator.lower()}.onnx")
    return folder


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def column(path, name):
    table = read_csv(path)
    return dict(zip(table["case"], table[name], strict=True))
