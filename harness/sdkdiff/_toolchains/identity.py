"""What a toolchain's results are cached under, and whether they may be cached at all.

A stale pass costs far more than a second run. So results are kept only where sdkdiff can know all that they depend on,
or where the user has said what that is: with `cacheable = true` in a profile, or with a version for their own tools.
"""

import contextlib
import importlib.metadata
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import code_digest, digest, file_digest, stamp_of
from sdkdiff._core.machine import cpu_description
from sdkdiff._toolchains import packages, recorded
from sdkdiff._toolchains.hosts import WORKER_ENVIRONMENT, PythonHost
from sdkdiff._toolchains.launch import Prepared
from sdkdiff._toolchains.options import HOST_OPTIONS, LIBRARY
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import WorkerSpec
from sdkdiff._worker.processes import described

_READ_BY_INSTALLED_SDKS = re.compile(
    r"(LD|GLIBC|MALLOC|OMP|GOMP|KMP|TBB|MKL|OPENBLAS|NPY|CUDA|CUDNN|NVIDIA|TF|TFLITE|LITERT|XNN\w*|TORCH|ATEN|ONNX|ORT"
    r"|MLAS|OV|OPENVINO|ONEDNN|DNNL|QNN|ADSP|RKNN|NNCASE|DOTNET|ACUITY|VSI\w*|VIV\w*|VNN|NN|CNN)_.*"
)
"""The variables of the SDKs that sdkdiff installs, and of the libraries under them."""
_DESCRIBE_A_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|HOSTNAME|WINDOWID|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID"
    r"|SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME)"
    r"|(TERM|TMUX|XDG_SESSION_|GITHUB_|RUNNER_|ACTIONS_|CI_|PYTEST_).*"
)
"""These change with every shell or CI job. Any other variable may be one that a user's own code reads."""


def may_be_cached(toolchain: Toolchain) -> bool:
    """As far as its name and profile tell."""
    profile, options = toolchain.profile, toolchain.options
    if recorded.is_recorded(toolchain) or toolchain.runs_deployed_artefact:
        return False
    if _is_vouched_for(toolchain):
        return True
    if not (profile.cacheable or profile.version or options.get("version")):
        return False
    in_image = "image" in options
    if "mounts" in options or ("python" in options and not in_image):
        return False
    if profile.cacheable and any(map(LIBRARY.fullmatch, _words(toolchain))) and not in_image:
        return False  # A plug-in of the user's own, which loads whatever it likes.
    if profile.driver.endswith(".py"):
        return bool(packages.files_beside(profile.driver) and (profile.install or in_image))
    return True


def identity_of(toolchain: Toolchain, prepared: Prepared) -> str | None:
    """For one that `may_be_cached`. None if its driver looks for tools, and cannot say which it found."""
    if prepared.tools == "" and not _is_vouched_for(toolchain) and "image" not in toolchain.options:
        return None
    return digest(
        settings_of(toolchain, prepared.spec),
        (prepared.sdk_version, prepared.tools),
        prepared.loaded_files if _is_vouched_for(toolchain) else (),
    )


def settings_of(toolchain: Toolchain, spec: WorkerSpec) -> str:
    """A digest of all that can be known without starting it."""
    profile = toolchain.profile
    return digest(
        profile.model_dump_json(),
        toolchain.options,
        sorted(toolchain.pinned),
        (spec.driver_source, spec.driver_package),
        code_digest("_worker", "_toolchains", "_graph", "_core", *(["_emulator"] if profile.emulated else [])),
        (getattr(spec.host, "image_id", ""), cpu_description()),
        # The emulator and the quantiser run on sdkdiff's own.
        [importlib.metadata.version(package) for package in ("numpy", "onnx", "onnxruntime")],
        _variables(toolchain),
        list(_named_files(toolchain)),
    )


def _is_vouched_for(toolchain: Toolchain) -> bool:
    return toolchain.profile.cacheable and "cacheable" in toolchain.profile.model_fields_set


def _variables(toolchain: Toolchain) -> dict[str, str]:
    """Those that the worker inherits and may read."""
    profile = toolchain.profile
    if "image" in toolchain.options:
        return {}
    if profile.driver.endswith(".py") or "python" in toolchain.options or not (profile.install or profile.emulated):
        return {name: value for name, value in os.environ.items() if not _DESCRIBE_A_SESSION.fullmatch(name)}
    read = {name: value for name, value in os.environ.items() if _READ_BY_INSTALLED_SDKS.fullmatch(name)}
    return {name: value for name, value in read.items() if name not in WORKER_ENVIRONMENT}


def _words(toolchain: Toolchain) -> Iterator[str]:
    """Whatever in its options could be a path: a value, a word of a command line, or the value of a `key=value`."""
    for name, value in toolchain.options.items():
        option = toolchain.profile.options.get(name)
        if name in HOST_OPTIONS or isinstance(value, int | float) or (option and option.choices):
            continue
        for item in value if isinstance(value, tuple) else [value]:
            words = [item]
            with contextlib.suppress(ValueError):
                words += shlex.split(item)
            yield from dict.fromkeys(part for word in words for part in (word, word.partition("=")[2]) if part)


def _named_files(toolchain: Toolchain) -> Iterator[object]:
    """The content of each file or program that an option names, and the listing of each folder of a path option."""
    for word in _words(toolchain):
        path = shutil.which(word) or os.path.expanduser(word)
        if os.path.isfile(path):
            with contextlib.suppress(OSError):
                yield word, file_digest(Path(path))
    for name, option in toolchain.profile.options.items():
        if option.type == "path" and toolchain.options.get(name):
            yield from _listing(os.path.expanduser(str(toolchain.options[name])))


def _listing(folder: str) -> Iterator[object]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for path in (os.path.join(parent, name) for name in sorted(names)):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns


def remembered(cache: Cache, toolchain: Toolchain, spec: WorkerSpec, examine: Callable[[], Prepared]) -> Prepared:
    """What starting an installed SDK showed, so that a run with nothing to do starts none.

    It holds while no package has come or gone, and every library and module that the SDK loaded is as it was.
    """
    host = spec.host
    if not (cache.enabled and isinstance(host, PythonHost) and host.built and may_be_cached(toolchain)):
        return examine()
    packages = [stamp_of(folder) for folder in host.python.parents[1].glob("lib/*/site-packages")]
    key = digest("prepared", settings_of(toolchain, spec), host.python, spec.environment, packages)
    if stored := cache.get(key):
        files = tuple(stored["loaded_files"])
        if files == tuple(described(line.rsplit(" ", 2)[0] for line in files)):
            return Prepared(**{**stored, "spec": spec, "steps": tuple(stored["steps"]), "loaded_files": files})
    prepared = examine()
    if prepared.tools is None:
        cache.put(key, {**vars(prepared), "spec": None})
    return prepared
