"""A placeholder for torch, for SDKs that import it for PyTorch models and do no arithmetic with it on an ONNX one.

PyPI's torch for Linux is a CUDA build of several GB. The placeholder gives out names, so that imports and class
definitions go through. It can also rearrange a list of positions, which is how RKNN works out the indices of a Gather.
Any other call ends the run as `broken`.
"""

import contextlib
import importlib.machinery
import importlib.util
import sys
import types
from typing import Any, Iterator, List, NoReturn, Sequence

import numpy as np

from ..job import Job

# These only switch off autograd or torch's compiler around a function, and SDKs apply them while being imported.
_DECORATORS = ("no_grad", "inference_mode", "disable")
_called: List[str] = []


def stand_in_for_torch() -> None:
    """Call before the SDK is imported. A real torch, in an environment of the user's, is left alone."""
    if "torch" not in sys.modules and importlib.util.find_spec("torch") is None:
        sys.meta_path.append(_Importer())


@contextlib.contextmanager
def without_calling_torch(job: Job) -> Iterator[None]:
    """Also when the SDK catches the placeholder's exception and goes on, since its result is then not its usual one."""
    del _called[:]
    try:
        yield
    finally:
        if _called:
            job.give_up(
                "the SDK calls {} for this model or these options, and sdkdiff installs no torch. "
                "Give an environment that has the SDK and torch with python=PATH".format(_called[0])
            )


class _Name(type):
    """A class, since SDKs derive from some names and test instances against others."""

    def __getattr__(cls, name: str) -> Any:
        if "_torch_name" not in vars(cls):  # One of the SDK's own classes.
            raise AttributeError(name)
        return _member(cls, vars(cls)["_torch_name"], name)

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        if "_torch_name" not in vars(cls):
            return super().__call__(*arguments, **keywords)
        if cls.__name__ in _DECORATORS:
            return arguments[0] if arguments and callable(arguments[0]) else _Unchanged()
        return _lack(vars(cls)["_torch_name"])


def _lack(name: str) -> NoReturn:
    _called.append(name)
    raise RuntimeError("torch is not installed")


class _Positions:
    """What `torch.arange` gives."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = array.shape

    def __getattr__(self, name: str) -> NoReturn:
        _lack("torch.Tensor." + name)

    def reshape(self, *shape: Any) -> "_Positions":
        return _Positions(self.array.reshape(*shape))

    def permute(self, *axes: Any) -> "_Positions":
        return _Positions(self.array.transpose(*axes))

    def split(self, sizes: Any, dim: int = 0) -> List["_Positions"]:
        cuts = np.cumsum(sizes)[:-1] if np.ndim(sizes) else np.arange(sizes, self.shape[dim], sizes)
        return [_Positions(part) for part in np.split(self.array, cuts, dim)]

    def tolist(self) -> Any:
        return self.array.tolist()


def _cat(parts: Sequence[_Positions], dim: int = 0) -> _Positions:
    return _Positions(np.concatenate([part.array for part in parts], dim))


class _Unchanged(contextlib.suppress):
    def __call__(self, function: Any) -> Any:
        return function


class _Module(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        return _member(self, self.__name__, name)


def _member(owner: Any, path: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    member = _Name(name, (), {"_torch_name": path + "." + name})
    setattr(owner, name, member)
    return member


class _Importer:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True) if name.split(".")[0] == "torch" else None

    def create_module(self, spec: Any) -> types.ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        if module.__name__ == "torch":
            vars(module).update(arange=lambda end: _Positions(np.arange(end)), split=_Positions.split, cat=_cat)
