"""Real and planted upgrades of pretrained networks: sdkdiff's first line against the truth, beside a cosine limit."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.sign_offs import answers, results, tables
from benchmarks.sign_offs.plan import ROWS
from benchmarks.sign_offs.results import Result
from benchmarks.sign_offs.rows import HELD_OUT, KINDS, TUNING, Row


def _arguments() -> argparse.Namespace:
    networks = list(dict.fromkeys(row.network.name for row in ROWS))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sign_offs", description=__doc__)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[2], help="whose sdkdiff runs")
    parser.add_argument("--out", type=Path, help="keeps each row's result and run folder; rows in it are not run again")
    parser.add_argument("--half", choices=(TUNING, HELD_OUT))
    parser.add_argument("--networks", nargs="+", choices=networks, default=networks, metavar="NETWORK")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--match", default="", metavar="TEXT", help="only upgrades with this in their name, as rknn")
    parser.add_argument("--time-limit", type=float, default=300, metavar="SECONDS", help="for each row")
    parser.add_argument("--counts-only", action="store_true", help="hide the rows, as of the held-out half")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--again", action="store_true", help="run the chosen rows even if --out has them")
    mode.add_argument("--print", action="store_true", help="print what --out has, and run nothing")
    mode.add_argument("--truths", action="store_true", help="establish the truths, and do not run sdkdiff")
    arguments = parser.parse_args()
    if not (arguments.checkout / "harness" / "sdkdiff").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of sdkdiff")
    if arguments.print and not arguments.out:
        parser.error("--print needs --out")
    return arguments


def _is_chosen(row: Row, arguments: argparse.Namespace) -> bool:
    return (
        arguments.half in (None, row.network.half)
        and row.network.name in arguments.networks
        and row.kind in arguments.kinds
        and arguments.match in row.name
    )


def _run(row: Row, arguments: argparse.Namespace, out: Path, store: Path) -> Result:
    truth, answer = row.truth(store), None
    if not arguments.truths:
        folder = out / row.network.name / re.sub(r"[ ,]+", "-", row.name)
        checkout = arguments.checkout.resolve()
        answer = answers.compare(checkout, row.toolchains(store), row.network.case(), folder, arguments.time_limit)
    return Result(row.network.half, row.network.name, row.kind, row.name, truth, answer)


def _report(arguments: argparse.Namespace, out: Path, store: Path) -> None:
    file = out / "results.jsonl"
    earlier, answered = {} if arguments.again or arguments.truths else results.read(file), []
    if not arguments.counts_only:
        print(tables.ROW_HEADING)
    for row in (row for row in ROWS if _is_chosen(row, arguments)):
        result = earlier.get((row.network.name, row.name))
        if result is None and not arguments.print:
            result = _run(row, arguments, out, store)
            if result.answer:
                results.append(file, result)
        if result and result.answer:
            answered.append(result)
        if result and not arguments.counts_only:
            print(tables.row(result), flush=True)
    if answered:
        minutes = sum(each.answer.seconds for each in answered) / 60
        print("", *tables.counts(answered), f"\nsdkdiff took {minutes:.1f} minutes for {len(answered)} rows.", sep="\n")


def main() -> None:
    arguments = _arguments()
    with tempfile.TemporaryDirectory() as store:
        out = arguments.out.resolve() if arguments.out else Path(store, "out")
        out.mkdir(parents=True, exist_ok=True)
        _report(arguments, out, Path(store))


if __name__ == "__main__":
    main()
