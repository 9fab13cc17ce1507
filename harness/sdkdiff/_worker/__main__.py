"""Starts a worker in any interpreter: `python path/to/_worker/__main__.py`. A driver's child names its module."""

import importlib
import os
import sys

if __name__ == "__main__":
    # Stand this folder up as a package, rather than put its parent on the path where it could shadow the SDK's modules.
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    package = type(sys)("sdkdiff_worker")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    importlib.import_module("sdkdiff_worker." + (sys.argv[1] if sys.argv[1:] else "supervisor")).main()
