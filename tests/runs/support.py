from pathlib import Path

import pandas as pd

from sdkdiff._cases.case import CaseRef
from sdkdiff._cases.discover import find_cases
from sdkdiff._core.settings import UserSettings
from sdkdiff._runs.execute import RunRequest, execute
from sdkdiff._runs.plan import Group, Plan
from tests.helpers import model_from_text, normal, save_model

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


def scripted(options=""):
    return f"{Path(__file__).with_name('scripted.toml')}:{options}".removesuffix(":")


def deep_model(layers=6):
    """MatMul and Tanh in turn. The layers are `layer0` and so on."""
    lines = [f"[layer{n}] m{n} = MatMul (t{n}, w{n}) [tanh{n}] t{n + 1} = Tanh (m{n})" for n in range(layers)]
    weights = {f"w{n}": normal(32, 32, seed=n, scale=0.4) for n in range(layers)}
    return model_from_text(f"net (float[8,32] t0) => (float[8,32] t{layers}) {{ {' '.join(lines)} }}", **weights)


def run_of(checker, toolchains, case, *, strict=False, known=None):
    """One case, or its file, as `matrix` would run it, without the cost of starting a process."""
    request = RunRequest(Plan((Group.of(toolchains),)), UserSettings.of(known=known, strict=strict))
    is_path = isinstance(case, Path)
    vars(request)["refs"] = find_cases([str(case)]) if is_path else [CaseRef(case.name, lambda: case, case.name)]
    return execute(request, InTurn(checker), None)


class InTurn:
    remote = False

    def __init__(self, checker):
        self.checker = checker

    def results(self, tasks):
        return (task(self.checker) for task in tasks)
