"""From `--cases` arguments to cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._graph.model import Model


@dataclass(frozen=True)
class InputOptions:
    """What the command line says about users' models and samples, as typed."""

    shapes: tuple[str, ...] = ()


def find_cases(arguments: Sequence[str], options: InputOptions | None = None) -> list[CaseRef]:
    """With no arguments, the built-in corpus. Raises UsageError."""
    folders = [f.parent for argument in arguments for f in sorted(Path(argument).rglob("model.onnx"))]
    return [CaseRef(f.name, lambda f=f: _load(f), str(f)) for f in folders]


def load_case(argument: str, options: InputOptions | None = None) -> Case:
    """The one case that `argument` names. Raises UsageError."""
    return find_cases([argument], options)[0].load()


def _load(folder: Path) -> Case:
    model = Model((folder / "model.onnx").read_bytes())

    def read(kind, names):
        return tuple(
            {n: onnx.numpy_helper.to_array(onnx.load_tensor(str(d / f"{kind}_{k}.pb"))) for k, n in enumerate(names)}
            for d in sorted(folder.glob("test_data_set_*"))
            if (d / f"{kind}_0.pb").exists()
        )

    return Case(
        folder.name, model, read("input", model.input_names), expected=read("output", model.output_names), folder=folder
    )
