"""Bundle a run's new regressions, one per case and ten at most: `python bundle_new.py RUN_FOLDER`."""

import csv
import json
import subprocess
import sys
from pathlib import Path

MOST_BUNDLES = 10


def main(folder: Path) -> None:
    with (folder / "results.jsonl").open(encoding="utf-8") as results:
        arguments = {case["name"]: case["argument"] for case in map(json.loads, results)}
    with (folder / "changes.csv").open(encoding="utf-8", newline="") as changes:
        new = {
            row["case"]: row
            for row in csv.DictReader(changes)
            if (row["change"], row["known"]) == ("regressed", "false")
        }
    for number, (case, row) in enumerate(list(new.items())[:MOST_BUNDLES], 1):
        command = ["bundle", row["a"], row["b"], arguments.get(case, case), "--variant", row["variant"]]
        subprocess.run(
            [sys.executable, "-m", "sdkdiff", *command, "--out", folder / f"bundle-{number}.zip"], check=False
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
