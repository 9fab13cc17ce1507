"""Every benchmark in turn, or those named. Each is also a program of its own, with more flags."""

import argparse
import subprocess
import sys

BENCHMARKS = (
    "speed",
    "speed_networks",
    "emulator",
    "verdicts",
    "formats",
    "upgrades",
    "sign_offs",
    "recording",
    "sequences",
    "tflite",
    "costs",
    "qualcomm",
    "explain",
    "reduce",
    "repair",
    "recovery",
    "fuzz",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of {', '.join(BENCHMARKS)}.")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark {unknown[0]!r}; there are {', '.join(BENCHMARKS)}")
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    if failed:
        print(f"\nThese did not finish: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
