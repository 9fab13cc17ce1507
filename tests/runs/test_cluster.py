"""A case that kills the Dask workers that run it."""

import csv

import pytest

from tests.helpers import save_model
from tests.runs.support import GOOD, two_node_model

pytestmark = pytest.mark.slow
DEADLY = """
import os
from sdkdiff._runs.execute import {kind} as Work

if not hasattr(Work, "carry_out"):  # Dask may load this twice.
    Work.carry_out = Work.__call__
    Work.__call__ = lambda work, checker: os._exit(1) if work.ref.name == "deadly" else work.carry_out(checker)
"""


@pytest.mark.parametrize(("kind", "flags"), [("CaseWork", []), ("CostWork", ["--measure"])])
def test_it_is_unknown_and_the_other_cases_are_reported(sdkdiff, tmp_path, kind, flags):
    from distributed import LocalCluster

    save_model(two_node_model("Abs"), tmp_path / "models/deadly.onnx")
    save_model(two_node_model("Tanh"), tmp_path / "models/harmless.onnx")
    (tmp_path / "deadly.py").write_text(DEADLY.format(kind=kind))
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        preload=[str(tmp_path / "deadly.py")],
        scheduler_kwargs={"allowed_failures": 0},
    ) as cluster:
        done = sdkdiff(
            "compare",
            GOOD,
            GOOD,
            "--cases",
            "models",
            "--scheduler",
            cluster.scheduler_address,
            "--out",
            "run",
            "--time-limit",
            "200",
            *flags,
        )
    changes = {
        row["case"]: row["change"] for row in csv.DictReader((tmp_path / "run/changes.csv").read_text().splitlines())
    }
    assert (done.returncode, changes) == (2, {"deadly": "unknown", "harmless": "same"})
    assert "Dask worker" in done.stdout
