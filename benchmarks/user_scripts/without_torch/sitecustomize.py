"""Users of RKNN and acuitylite have torch. The environments that sdkdiff installs have its placeholder instead."""

import importlib
import sys
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).parents[3] / "harness" / "sdkdiff"))
importlib.import_module("_worker.drivers._no_torch").stand_in_for_torch()
