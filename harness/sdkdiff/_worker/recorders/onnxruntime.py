"""Recording onnxruntime: its sessions on any provider, TI's and Qualcomm's among them, and its quantiser."""

import ctypes
import enum
import functools
import inspect
import os
import sys
import weakref
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from ..drivers import _htp, _ort_quantise
from .builds import BuildWriter, digest, kept_model, plain_arguments, shared_build
from .watching import Observation, is_converting, watched

_CPU, _QNN = "CPUExecutionProvider", "QNNExecutionProvider"
_COMPUTE_NOTHING = (_CPU, "AzureExecutionProvider")
_TIDL_COMPILES, _TIDL_RUNS = "TIDLCompilationProvider", "TIDLExecutionProvider"
_TIDL_ITERATIONS = 50
"""The library's default. sdkdiff's is that of TI's examples."""
_SET_BY_THE_TIDL_DRIVER = ("session.disable_input_validation", "session.disable_output_validation")
_LEVELS = {"ORT_DISABLE_ALL": "none", "ORT_ENABLE_BASIC": "basic", "ORT_ENABLE_EXTENDED": "extended"}
_ATTRIBUTES = (
    *("graph_optimization_level", "execution_mode", "execution_order", "inter_op_num_threads", "enable_mem_pattern"),
    *("enable_mem_reuse", "enable_cpu_mem_arena", "use_deterministic_compute"),
)
_ONLY_SAVE = ("ep.context_", "session.optimized_model_", "session.save_")
_NOT_REPLAYED = (
    *("register_custom_ops_library", "add_initializer", "add_external_initializers", "set_provider_selection_policy"),
    *("add_external_initializers_from_files_in_memory", "add_free_dimension_override_by_denotation"),
)
_TOOLS = ("onnxruntime.quantization.", "onnxruntime.tools.", "onnxruntime.transformers.", "onnxsim.", "onnxslim.")
"""They run a model to simplify it."""

_settings: "weakref.WeakKeyDictionary[Any, Dict[str, Any]]" = weakref.WeakKeyDictionary()
_sessions: "weakref.WeakKeyDictionary[Any, Tuple[BuildWriter, Dict[str, Any]]]" = weakref.WeakKeyDictionary()
_bindings: "weakref.WeakKeyDictionary[Any, Tuple[Dict[str, Any], Dict[str, None]]]" = weakref.WeakKeyDictionary()


def watch(sdk: Any) -> None:
    _watch_options(sdk.SessionOptions)
    _watch_bindings(sdk.IOBinding)

    def opened(
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **others: Any,
    ) -> Observation:
        if is_converting() or (sys._getframe(2).f_globals.get("__name__", "") + ".").startswith(_TOOLS):
            return
        made = yield
        session = session if made is None else made
        _watch_sessions(sdk, sdk.InferenceSession if made is None else type(made))
        opening = {"model": kept_model(path_or_bytes), "options": sess_options or sdk.SessionOptions(), **others}
        _sessions[session] = _build_of(sdk, session, opening, providers, provider_options), opening

    if isinstance(sdk.InferenceSession, type):
        watched(sdk.InferenceSession, "__init__")(opened)
    else:  # The environment has put a function of its own in the class's place.
        watched(sdk, "InferenceSession")(functools.partial(opened, None))


def _watch_sessions(sdk: Any, session_class: Any) -> None:
    @watched(session_class, "set_providers")
    def reopened(session: Any, providers: Any = None, provider_options: Any = None) -> Observation:
        yield
        earlier, opening = _sessions[session]
        earlier.update(is_only_a_step=True)
        _sessions[session] = _build_of(sdk, session, opening, providers, provider_options), opening

    @watched(session_class, "run", "run_with_ort_values")
    def ran(session: Any, output_names: Any, *arguments: Any, **keywords: Any) -> Optional[Observation]:
        build = _sessions[session][0] if session in _sessions else None
        if build is None or not (build.is_due() or "made" in build.facts):
            return None
        feed: Any = arguments[0] if arguments else keywords.get("input_feed", keywords.get("input_dict_ort_values"))
        inputs = {name: _value(each) for name, each in feed.items()}
        if "made" in build.facts:  # TIDL compiles by running the calibration samples.
            build.calibrates_on(inputs)
            return None
        names = output_names or [port.name for port in session.get_outputs()]
        return build.observed(inputs, lambda results: dict(zip(names, map(_value, results))))

    @watched(session_class, "run_with_iobinding")
    def ran_bound(session: Any, iobinding: Any, run_options: Any = None) -> Optional[Observation]:
        build = _sessions[session][0] if session in _sessions else None
        if build is None or not build.is_due():
            return None
        readers, names = _bindings[iobinding]
        if not all(readers.values()):
            build.cannot_replay("calls whose inputs are bound to a device's memory")
            return None
        inputs = {name: read() for name, read in readers.items()}
        return build.observed(inputs, lambda _: dict(zip(names, iobinding.copy_outputs_to_cpu())))

    @watched(session_class, "run_async")
    def started(session: Any, output_names: Any, input_feed: Any, *rest: Any, **more: Any) -> Optional[Observation]:
        build = _sessions[session][0] if session in _sessions else None
        return build.observed(input_feed, lambda _: {}) if build and build.is_due() else None

    @watched(session_class, "run_with_ortvaluevector", "set_ep_dynamic_options", "set_tuning_results")
    def did_something_else(session: Any, *arguments: Any, **keywords: Any) -> None:
        if session in _sessions:
            _sessions[session][0].cannot_replay("run_with_ortvaluevector, or options set on an open session")


def _watch_options(options_class: Any) -> None:
    """The SDK has no way to read these back."""

    def settings(options: Any) -> Dict[str, Any]:
        return _settings.setdefault(options, {"config": {}, "providers": {}, "shapes": {}, "not_replayed": []})

    @watched(options_class, "add_session_config_entry")
    def configured(options: Any, key: str, value: str) -> None:
        settings(options)["config"][key] = value

    @watched(options_class, "add_free_dimension_override_by_name")
    def fixed(options: Any, name: str, size: int) -> None:
        settings(options)["shapes"][name] = [int(size)]

    @watched(options_class, "add_provider", "add_provider_for_devices")
    def added(options: Any, provider: Any, provider_options: Any) -> None:
        name = provider if isinstance(provider, str) else provider[0].ep_name
        settings(options)["providers"][name] = dict(provider_options)

    for method in _NOT_REPLAYED:
        watched(options_class, method)(
            lambda options, *_, what="SessionOptions." + method, **__: settings(options)["not_replayed"].append(what)
        )


def _watch_bindings(binding_class: Any) -> None:
    """An input is read when the session runs: a bound buffer is filled anew for each call."""

    def bound(binding: Any) -> Tuple[Dict[str, Any], Dict[str, None]]:
        return _bindings.setdefault(binding, ({}, {}))

    @watched(binding_class, "bind_cpu_input", "bind_ortvalue_input")
    def bound_value(binding: Any, name: str, *arguments: Any, **keywords: Any) -> None:
        (value,) = (*arguments, *keywords.values())
        bound(binding)[0][name] = lambda: _value(value)

    @watched(binding_class, "bind_input")
    def bound_buffer(
        binding: Any, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        def read() -> Any:
            size = int(np.prod(shape)) * np.dtype(element_type).itemsize
            return np.frombuffer(ctypes.string_at(buffer_ptr, size), element_type).reshape(shape)

        bound(binding)[0][name] = read if device_type == "cpu" and not isinstance(element_type, int) else None

    @watched(binding_class, "bind_output", "bind_ortvalue_output")
    def bound_output(binding: Any, name: str, *arguments: Any, **keywords: Any) -> None:
        bound(binding)[1][name] = None

    watched(binding_class, "clear_binding_inputs")(lambda binding: bound(binding)[0].clear())
    watched(binding_class, "clear_binding_outputs")(lambda binding: bound(binding)[1].clear())


def _value(value: Any) -> Any:
    return value.numpy() if type(value).__name__ == "OrtValue" else value


def _build_of(sdk: Any, session: Any, opening: Dict[str, Any], providers: Any, provider_options: Any) -> BuildWriter:
    given, usual = opening["options"], sdk.SessionOptions()
    settings = _settings.get(given, {})
    not_replayed = list(settings.get("not_replayed", ()))
    asked = dict(settings.get("providers", {}))
    for entry, own in zip(providers or (), provider_options or [{}] * len(providers or ())):
        asked.update([entry] if isinstance(entry, tuple) else [(entry, own)])
    provider, *others = [name for name in session.get_providers() if name not in _COMPUTE_NOTHING] or [_CPU]
    not_replayed += ["the second provider, " + name for name in others]
    of_provider = plain_arguments(provider, asked.get(provider) or {}, not_replayed)

    changed = (name for name in _ATTRIBUTES if getattr(given, name, None) != getattr(usual, name, None))
    attributes = {name: getattr(getattr(given, name), "name", getattr(given, name)) for name in changed}
    level = attributes.get("graph_optimization_level")
    options = {
        "optimization": _LEVELS[attributes.pop("graph_optimization_level")] if level in _LEVELS else "all",
        "disabled_optimizers": sorted(opening.get("disabled_optimizers") or ()),
        "session_config": {key: it for key, it in settings.get("config", {}).items() if not key.startswith(_ONLY_SAVE)},
        "session_options": attributes,
    }
    options = {key: value for key, value in options.items() if value}
    facts = dict(opening["model"], shapes=settings.get("shapes", {}), not_replayed=not_replayed)
    if provider.startswith("TIDL"):
        return _tidl_build(_TIDL_COMPILES in asked, asked, options, facts)
    options["threads"] = given.intra_op_num_threads
    backend = str(of_provider.get("backend_path", of_provider.get("backend_type"))).lower()
    if provider == _QNN and "onnxruntime_qnn" in sys.modules and "htp" in backend:
        options.update({key: of_provider.pop(key) for key in _htp.PROVIDER_OPTIONS if key in of_provider})
        rest = {key: value for key, value in of_provider.items() if not key.startswith("backend_")}
        options.update({"provider_options": rest} if rest else {})
        return shared_build("qnn", sys.modules["onnxruntime_qnn"].__version__, options=options, **facts)
    if provider != _CPU:
        options["provider"] = provider.replace("ExecutionProvider", "")
        options.update({"provider_options": of_provider} if of_provider else {})
        facts["in_name"] = {"python": sys.executable}  # The releases that sdkdiff installs have only the CPU.
    return shared_build("onnxruntime", sdk.__version__, options=options, **facts)


def _tidl_build(compiles: bool, asked: Dict[str, Any], session: Dict[str, Any], facts: Dict[str, Any]) -> BuildWriter:
    from ..drivers import tidl

    given = asked.get(_TIDL_COMPILES if compiles else _TIDL_RUNS) or {}
    options = plain_arguments("the TIDL provider", given, facts["not_replayed"])
    tools = options.pop("tidl_tools_path", None) or os.environ.get("TIDL_TOOLS_PATH", "")
    artifacts = digest(b"TIDL", os.fsencode(os.path.realpath(options.pop("artifacts_folder", ""))))
    options.setdefault("advanced_options:calibration_iterations", _TIDL_ITERATIONS)
    options.update({"soc": os.environ["SOC"]} if "SOC" in os.environ else {}, optimization=session.pop("optimization"))
    facts["files"] = {
        key: kept_model(value, os.path.basename(value))["model"]
        for key, value in options.items()
        if key.endswith(tidl.FILE_OPTIONS) and os.path.isfile(value)
    }
    others = [key for table in session.values() for key in table if key not in _SET_BY_THE_TIDL_DRIVER]
    facts["not_replayed"] += ["the session's " + key for key in others]
    facts["in_name"] = {"python": sys.executable, "tidl_tools_path": os.path.abspath(tools)}
    release = tidl.release_in(tools)
    if compiles:
        return BuildWriter("tidl", release, options=options, made=[artifacts], **facts)
    unrecorded = "the compile that made its artifacts, and so its calibration"
    return shared_build("tidl", release, options=options, follows=[{"made": artifacts}], if_alone=unrecorded, **facts)


def watch_quantiser(module: Any) -> None:
    signature = inspect.signature(module.quantize_static)

    @watched(module, "quantize_static")
    def quantised(*arguments: Any, **keywords: Any) -> Observation:
        given = dict(signature.bind(*arguments, **keywords).arguments)
        source, output, reader = (given.pop(name, None) for name in list(signature.parameters)[:3])
        build = _quantiser_build(source)
        if reader is not None:
            next_sample = reader.get_next

            def get_next() -> Any:
                sample = next_sample()
                if sample:
                    build.calibrates_on(sample)
                return sample

            reader.get_next = get_next
        try:
            yield
        finally:
            if reader is not None:
                del reader.get_next
        not_replayed = ["calibration_cache_path"] if given.pop("calibration_cache_path", None) else []
        for name in ("activation_type", "weight_type"):
            given.setdefault(name, signature.parameters[name].default)
        named = {key: value.name if isinstance(value, enum.Enum) else value for key, value in given.items()}
        options = {"quantize_static": plain_arguments("quantize_static", named, not_replayed)}
        options.update(_precision(named["weight_type"], named["activation_type"], not_replayed))
        build.update(options=options, not_replayed=not_replayed, made=[digest(os.fspath(output))], is_only_a_step=False)

    @watched(module, "quantize_dynamic")
    def quantised_dynamically(model_input: Any, model_output: Any, *arguments: Any, **keywords: Any) -> Observation:
        build = _quantiser_build(model_input)
        yield
        build.update(not_replayed=["quantize_dynamic"], made=[digest(os.fspath(model_output))])


def _quantiser_build(source: Any) -> BuildWriter:
    model = kept_model(source.SerializeToString() if hasattr(source, "SerializeToString") else source)
    return BuildWriter("onnxruntime", sys.modules["onnxruntime"].__version__, is_only_a_step=True, **model)


def _precision(weights: str, activations: str, not_replayed: List[str]) -> Dict[str, Any]:
    for precision, widths in _ort_quantise.WIDTHS.items():
        if all(name.endswith("Int{}".format(bits)) for name, bits in zip((weights, activations), widths)):
            return {"quantize": precision}
    not_replayed.append("quantize_static to {} and {}".format(weights, activations))
    return {}
