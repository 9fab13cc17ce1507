"""The `sdkdiff` command. Modules here import the rest of sdkdiff inside functions, so that `--help` is quick."""

import os

USERS_ENVIRONMENT = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
"""As it was before sdkdiff set its own variables."""
