"""Starting a recorder when its SDK is imported. Every Python of the command runs this, so it imports little."""

import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
"""`record` copies this package into a folder that it puts on PYTHONPATH. Recordings are left there too."""
_RECORDERS = {
    "onnxruntime": "onnxruntime.watch",
    "onnxruntime.quantization.quantize": "onnxruntime.watch_quantiser",
    "rknn.api": "rknn.watch",
    "openvino": "openvino.watch",
    "openvino.runtime": "openvino.watch",
    "openvino.tools.ovc": "openvino.watch",
    "ai_edge_litert.interpreter": "litert.watch",
    "ai_edge_litert.compiled_model": "litert.watch_compiled_model",
    "tflite_runtime.interpreter": "litert.watch",
    "tensorflow.lite.python.interpreter": "litert.watch",
    "nncase": "nncase.watch",
    "acuitylib.interface.importer": "acuity.watch_importers",
    "acuitylib.interface.quantization": "acuity.watch_quantiser",
    "acuitylib.interface.inference": "acuity.watch_inference",
    "acuitylib.interface.exporter": "acuity.watch_exporters",
    "subprocess": "hook.follow_children",
}


def start() -> None:
    """Called by our `sitecustomize`, which first makes way for the environment's own."""
    sys.path[:] = [folder for folder in sys.path if folder != HOME]
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        finder: Any = _Finder()
        sys.meta_path.insert(0, finder)
        for name in [name for name in _RECORDERS if name in sys.modules]:
            _attach(sys.modules[name], name)


def follow_children(subprocess: "Any") -> None:
    """A script that gives a child another PYTHONPATH would lose the recorder with it."""
    start_child = subprocess.Popen.__init__

    def start_recorded(self: "Any", *arguments: "Any", **keywords: "Any") -> None:
        environment = os.environ if keywords.get("env") is None else keywords["env"]
        path = os.fsdecode(environment.get("PYTHONPATH", ""))
        if path.split(os.pathsep)[0] != HOME:
            keywords["env"] = {**environment, "PYTHONPATH": os.pathsep.join(filter(None, (HOME, path)))}
        start_child(self, *arguments, **keywords)

    start_recorded.__wrapped__ = start_child  # type: ignore[attr-defined]
    subprocess.Popen.__init__ = start_recorded


def _attach(module: "Any", name: str) -> None:
    recorder, _, function = _RECORDERS[name].partition(".")
    try:
        getattr(importlib.import_module("." + recorder, __package__), function)(module)
    except Exception as error:
        note("sdkdiff cannot record this release of {}: {!r}".format(name, error))


def note(text: str) -> None:
    """For what the script did and no case can hold. If even this fails, the script must not."""
    try:
        with open(os.path.join(HOME, "notes"), "a", encoding="utf-8", errors="replace") as file:
            file.write(" ".join(text.split()) + "\n")
    except OSError:
        pass


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _RECORDERS:
            return None
        finders: Any = sys.meta_path
        for finder in finders[finders.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)
                return spec
        return None


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _attach(module, module.__spec__.name)
