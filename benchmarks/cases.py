"""CPU time to find and to load cases: the corpus, and folders of 1,000 and 10,000 small ones."""

import argparse
import tempfile
import time
from pathlib import Path

from sdkdiff._cases.discover import find_cases, load_case
from sdkdiff._cases.write import case_files, write_files


def report(label: str, arguments: list[str]) -> None:
    start = time.process_time()
    refs = find_cases(arguments)
    found = time.process_time()
    for ref in refs:
        ref.load()
    per_case = [1000 * seconds / len(refs) for seconds in (found - start, time.process_time() - found)]
    print(f"{label:14} {len(refs):6} cases   find {per_case[0]:.2f} ms each   load {per_case[1]:.2f} ms each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 10000])
    counts = parser.parse_args().counts
    report("corpus", [])
    files = list(case_files(load_case("conv-out17")))
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                write_files(files, Path(folder, f"case{number}"))
            report("case folders", [folder])


if __name__ == "__main__":
    main()
