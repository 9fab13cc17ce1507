"""Recording LiteRT's interpreter, also as `tflite_runtime` and `tf.lite` have it."""

import inspect
import os
import re
import sys
import weakref
from typing import Any, Dict, List, Optional, Tuple

from .builds import BuildWriter, by_position, kept_model, plain_arguments, shared_build
from .hook import note
from .watching import Observation, watched

_KEEPS_STATE = re.compile(r"READ_VARIABLE|LSTM|RNN|SVDF")
_KERNELS = {"AUTO": "xnnpack", "BUILTIN": "xnnpack", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "builtin"}

_interpreters: "weakref.WeakKeyDictionary[Any, Tuple[BuildWriter, List[int], List[int]]]" = weakref.WeakKeyDictionary()
_delegates: "weakref.WeakKeyDictionary[Any, Tuple[str, Dict[str, Any]]]" = weakref.WeakKeyDictionary()


def watch(module: Any) -> None:
    signature = inspect.signature(module.Interpreter.__init__)

    @watched(module.Delegate, "__init__")
    def loaded(delegate: Any, library: Any, options: Any = None) -> None:
        _delegates[delegate] = os.fspath(library), dict(options or {})

    @watched(module.Interpreter, "__init__")
    def opened(interpreter: Any, *arguments: Any, **keywords: Any) -> Observation:
        yield
        given = dict(list(signature.bind(interpreter, *arguments, **keywords).arguments.items())[1:])
        sources = [given.pop(key, None) for key in ("model_path", "model_content")]
        resolver = getattr(given.pop("experimental_op_resolver_type", None), "name", "AUTO")
        options = {"kernels": _KERNELS.get(resolver, "reference"), "threads": given.pop("num_threads", None) or 1}
        delegates = [_delegates[each] for each in given.pop("experimental_delegates", None) or ()]
        not_replayed = [key for key, value in given.items() if value] + [name for name, _ in delegates[1:]]
        package = module.__name__.partition(".")[0]
        in_name = {"python": sys.executable} if package == "tflite_runtime" or delegates else {}
        for library, of_delegate in delegates[:1]:
            in_name["delegate"] = os.path.abspath(library) if os.path.exists(library) else library
            options["delegate_options"] = plain_arguments("load_delegate", of_delegate, not_replayed)
        model = kept_model(sources[0] or sources[1], "model.tflite")
        if package == "tensorflow":
            note("tf.lite is no release of LiteRT, so no toolchain is held to the outputs that it gave")
        release = "" if package == "tensorflow" else sys.modules[package].__version__
        build = shared_build("litert", release, options=options, in_name=in_name, not_replayed=not_replayed, **model)
        inputs, outputs = (
            [tensor["index"] for tensor in details]
            for details in (interpreter.get_input_details(), interpreter.get_output_details())
        )
        _interpreters[interpreter] = build, inputs, list(dict.fromkeys(outputs)) if release else []
        operators: Any = getattr(interpreter, "_get_ops_details", list)()
        build.loop.keeps_its_state = any(_KEEPS_STATE.search(each["op_name"]) for each in operators)
        build.loop.restart()

    @watched(module.Interpreter, "reset_all_variables")
    def reset(interpreter: Any) -> None:
        _interpreters[interpreter][0].loop.restart()

    @watched(module.Interpreter, "invoke")
    def invoked(interpreter: Any) -> Optional[Observation]:
        build, inputs, outputs = _interpreters[interpreter]
        if not build.is_due():
            return None
        read = interpreter.get_tensor
        return build.observed(by_position(map(read, inputs)), lambda _: by_position(map(read, outputs)))

    @watched(getattr(module, "SignatureRunner", None), "__call__")
    def called(runner: Any, **feed: Any) -> Optional[Observation]:
        build, inputs, outputs = _interpreters[runner._interpreter]
        if runner._subgraph_index:
            build.cannot_replay("the signature " + runner._signature_key)
        if runner._subgraph_index or not build.is_due():
            return None
        fed, read = {runner._inputs[name]: array for name, array in feed.items()}, runner._interpreter.get_tensor
        return build.observed(by_position(map(fed.get, inputs)), lambda _: by_position(map(read, outputs)))


def watch_compiled_model(module: Any) -> None:
    watched(module.CompiledModel, "__init__")(
        lambda *_, **__: note("LiteRT's CompiledModel: only Interpreter is known")
    )
