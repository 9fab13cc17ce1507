"""What was learnt by starting an SDK that sdkdiff installed, kept so that a run with nothing to do starts none."""

from collections.abc import Callable

from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest, stamp_of
from sdkdiff._toolchains.hosts import PythonHost
from sdkdiff._toolchains.identity import may_be_cached, settings_of
from sdkdiff._toolchains.prepared import Prepared
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import WorkerSpec
from sdkdiff._worker.processes import described


def remembered(cache: Cache, toolchain: Toolchain, spec: WorkerSpec, examine: Callable[[], Prepared]) -> Prepared:
    """It holds while no package has come or gone, and every library and module that the SDK loaded is as it was."""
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
