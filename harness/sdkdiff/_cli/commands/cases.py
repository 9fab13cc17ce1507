"""`sdkdiff cases`: list cases, show one, or write them out for a board."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from sdkdiff._cli.flags import ListByDefault, Out, with_flags
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.settings import INPUTS, UserSettings

_Names = Annotated[
    list[str] | None,
    Argument(metavar="[CASE]...", help="Names, globs, tag:NAME, onnx:GLOB, files or folders. Default: the corpus."),
]
_Cases = Annotated[list[str] | None, Option("--cases", metavar="CASE", help="The same as a CASE argument.")]
_WIDEST_NAME = 40

cases = typer.Typer(
    cls=ListByDefault,
    rich_markup_mode=None,
    help="List the built-in cases, show what one holds, or export some for a board.",
)


class Form(StrEnum):
    ONNX = "onnx"
    RAW = "raw"
    TEXT = "text"


@cases.command("list")
def list_cases(
    names: _Names = None,
    cases: _Cases = None,
    only_names: Annotated[bool, Option("--names", help="Print the names alone, for scripts.")] = False,
) -> None:
    """List cases with what each probes and its tags. This is what `sdkdiff cases` alone does."""
    from sdkdiff._cases.discover import find_cases

    refs = find_cases([*(names or ()), *(cases or ())])
    width = min(max(len(ref.name) for ref in refs), _WIDEST_NAME)
    for ref in refs:
        tags = f" [{' '.join(ref.tags)}]" if ref.tags else ""
        print(ref.name if only_names else f"{ref.name:{width}}  {ref.description or ref.argument}{tags}")


@cases.command("tags")
def list_tags(names: _Names = None) -> None:
    """List the tags that --cases tag:NAME selects by, with the number of cases that have each."""
    from sdkdiff._cases.discover import find_cases

    for tag, count in sorted(Counter(tag for ref in find_cases(names or ()) for tag in ref.tags).items()):
        print(f"{count:5}  {tag}")


@cases.command()
@with_flags(INPUTS)
def show(name: Annotated[str, Argument(metavar="CASE")], asked: UserSettings) -> None:
    """Show a case as sdkdiff reads it: a way to check your files and preprocessing before a long run."""
    from sdkdiff._cases.discover import load_case
    from sdkdiff._cases.summary import summary_lines

    print("\n".join(summary_lines(load_case(name, asked))))


@cases.command()
@with_flags(INPUTS)
def export(
    asked: UserSettings,
    names: _Names = None,
    cases: _Cases = None,
    out: Out = None,
    form: Annotated[
        Form,
        Option("--format", help="onnx: ONNX test data. raw: .raw files with SNPE input lists. text: a corpus file."),
    ] = Form.ONNX,
    nhwc: Annotated[bool, Option("--nhwc", help="With raw: write 4-D inputs channels-last.")] = False,
    native: Annotated[bool, Option("--native", help="With raw: keep each input's type, not float32.")] = False,
) -> None:
    """Write each case's model and samples to a folder of its own, in the form that a board needs."""
    from sdkdiff._cases.case import Case
    from sdkdiff._cases.discover import find_cases
    from sdkdiff._cases.export import raw_files, text_files
    from sdkdiff._cases.write import EXPORTED, case_files, write_files
    from sdkdiff._core.outdir import OutDir

    if form is not Form.RAW and (nhwc or native):
        raise UsageError("--nhwc and --native describe .raw files. Add --format raw.")
    refs = find_cases([*(names or ()), *(cases or ())], asked)
    writers: dict[Form, Callable[[Case], Iterable[tuple[str, bytes]]]] = {
        Form.ONNX: functools.partial(case_files, mark=EXPORTED),
        Form.RAW: functools.partial(raw_files, channels_last=nhwc, native=native),
        Form.TEXT: text_files,
    }
    folder = OutDir(out, "export", [ref.name for ref in refs])
    failed = 0
    try:
        with folder.writing() as staging:
            for ref in refs:
                try:
                    case = ref.load()
                    if case.sequences and not case.sequences.are_samples:
                        raise CaseError(f"{case.name} feeds its state back. Run it on a board behind `command`.")
                    write_files(list(writers[form](case.flattened)), staging / ref.name)
                except CaseError as error:
                    if len(refs) == 1:
                        raise
                    failed += 1
                    print(f"sdkdiff: {error}", file=sys.stderr)
            if failed and folder.holds_results:
                raise UsageError(f"{failed} case(s) could not be exported, so {folder.path} was left as it was.")
    finally:
        folder.discard_if_empty()
    results = "Result_N/<output>.raw" if form is Form.RAW else "test_data_set_N/output_K.pb"
    print(f"Wrote {len(refs) - failed} case(s) to {folder.path}.")
    if form is not Form.TEXT:
        print(f"Bring the board's outputs back as RESULTS/<case>/{results}, and judge them with recorded:dir=RESULTS.")
    if failed:
        raise UsageError(f"{failed} case(s) could not be exported.")
