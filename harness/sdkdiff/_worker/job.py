"""All that a driver sees: what to run, and the means to say how it went."""

import ast
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from typing import Any, Callable, Dict, List, NoReturn, Optional, Sequence, Tuple

from .files import chunks_of

Sample = Dict[str, Any]
Infer = Callable[[Sample], Sample]

REPORTED = ("placement", "numerics", "estimates", "passes", "widened", "widened_as", "facts", "notes")
NOT_USED = "Not used: "
"""Opens each note on a file or setting that the user gave and that had no effect. Reports never leave these out."""
_MOST_BYTES_CAPTURED = 32 << 10
_QUANTISED_OP = re.compile(r"(Dynamic|De)?[Qq]uantizeLinear|QLinear|QGemm|(Conv|MatMul)Integer")


class JobEnded(Exception):
    """A driver knows which status its failure deserves. Any other exception from it is an `error`."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class OptionDoesNotFit(JobEnded):
    """An option names something that this model lacks. That is no outage: a subgraph often lacks what the whole has."""

    def __init__(self, message: str) -> None:
        super().__init__("broken", message)


def is_quantised_op(op_type: str) -> bool:
    return _QUANTISED_OP.match(op_type) is not None


def python_value(text: str) -> Any:
    """True, 3, 0.98 or [[0, 0, 0]] where the text reads so, and else the text."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return text


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return "signal {}".format(number)


class Job:
    Ended = JobEnded
    """For drivers outside this package, to which a worker's modules have other names."""

    def __init__(self, request: Dict[str, Any], scratch: str, announce_stage: Callable[[str], None]) -> None:
        self.form: str = request["form"]
        """Which of the profile's forms the model is in."""
        self.channels_last: Optional[List[str]] = request.get("channels_last")
        """If the profile's `converter` made the model from an ONNX one, the inputs and outputs that it turned."""
        self.tflite_beside: Optional[bytes] = request.get("tflite_beside")
        """That form too, if the model is ONNX, the case has both, and the profile takes both."""
        self.input_types: Dict[str, str] = request["input_types"]
        """Those that are not plain tensors, such as `seq(tensor(float))`. Their values are lists, dicts or None."""
        self.inputs: List[Sample] = request["inputs"]
        self.calibration: List[Sample] = request["calibration"] or self.inputs
        self.input_names: List[str] = request["input_names"]
        self.output_names: List[str] = request["output_names"]
        self.encodings: Dict[str, Dict[str, Any]] = request["encodings"]
        """By tensor name: `bits`, `scales`, `zero_points` (of unsigned codes), `symmetric` and `is_float`."""
        self.options: Dict[str, Any] = request["options"]
        """Every option that has a value, by canonical name."""
        self.vendor_options: Dict[str, Any] = request["vendor_options"]
        """The same, in the vendor's spelling."""
        self.pinned: List[str] = request["pinned"]
        """The options that the user set, as opposed to defaults."""
        self.is_part: bool = request.get("is_part", False)
        """sdkdiff made this model, so it may lack an input or a tensor that the options name."""
        self.settings: Dict[str, Any] = request["settings"]
        """The profile's `[settings]` table. It is shared between jobs, so leave it as it is."""
        self.exports: bool = request.get("exports", False)
        """The artefact's files are wanted, so `compile` must write them."""
        self.measuring: bool = request.get("hold", False)
        self.may_race: bool = request.get("may_race", False)
        self.streaming: bool = request.get("streams", False)
        """More batches will follow: `inputs` is replaced, and the model is run again without another `compile`."""
        # What was found when the model was prepared, or when another release compiled it.
        known = request.get("report", {})
        self.placement: Dict[str, Sequence[str]] = known.get("placement", {})
        """To fill in: node label to (core, reason)."""
        self.numerics: Dict[str, Any] = known.get("numerics", {})
        """To fill in where this run differs from the profile's `[numerics]`, such as `node_precisions`."""
        self.estimates: Dict[str, float] = known.get("estimates", {})
        """To fill in with the compiler's own `cycles`, `latency_seconds` or `memory_bytes`. Never a wall time."""
        self.passes: List[str] = known.get("passes", [])
        """To fill in with the optimiser passes that fired, in order."""
        self.widened: List[str] = known.get("widened", [])
        """To fill in with the labels of the nodes that the compiler says it runs in a wider format, if asked to."""
        self.widened_as: List[str] = known.get("widened_as", [])
        """To fill in with the list that the SDK was given for that, if its names are not the model's."""
        self.facts: List[str] = known.get("facts", [])
        self.notes: List[str] = known.get("notes", [])
        self.measurements: Dict[str, Any] = {}
        """To fill in with a board's own figures. They are no part of the outcome, and never cached."""
        self.compiled: Any = None
        """What `compile` leaves in memory for `load`. None when the artefact was made elsewhere."""

        self.stage = announce_stage
        """Call with `quantise` or the like before a step, so that a crash or hang is put down to it."""
        self._model: Any = request["model"]
        self._model_files: Dict[str, List[Any]] = request.get("model_files") or {self._model_name: [self._model]}
        self._graph: Optional[Dict[str, Any]] = request["graph"]
        self._scratch = scratch
        self._folders: Dict[str, str] = {}
        self._at_exit = contextlib.ExitStack()

    @property
    def folder(self) -> str:
        """A folder for this job alone, deleted after it."""
        return self._own_folder("job-")

    @property
    def artefact_folder(self) -> str:
        """For what would be deployed, and nothing else."""
        return self._own_folder("artefact-")

    def _own_folder(self, prefix: str) -> str:
        if prefix not in self._folders:
            self._folders[prefix] = tempfile.mkdtemp(prefix=prefix, dir=self._scratch)
        return self._folders[prefix]

    def on_exit(self, release: Callable[[], Any]) -> None:
        """Call this when the job ends, however it ends, while its folders still exist."""
        self._at_exit.callback(release)

    def close(self) -> None:
        try:
            self._at_exit.close()
        finally:
            self.compiled = None
            for folder in self._folders.values():
                shutil.rmtree(folder, ignore_errors=True)

    def report(self) -> Dict[str, Any]:
        return {name: getattr(self, name) for name in REPORTED if getattr(self, name)}

    def override_option(self, name: str, value: Any, why: str) -> None:
        """Say that the SDK really uses another value than the one asked for."""
        if self.options.get(name) != value:
            asked = ", not {}".format(self.options[name]) if name in self.options else ""
            self.notes.append("it ran with {}={}{}: {}".format(name, value, asked, why))
            self.options[name] = value

    @property
    def nodes(self) -> List[Dict[str, Any]]:
        """The model's nodes in order, each with `label`, `name`, `op_type`, `inputs`, `outputs` and `constant`.

        `name` is its name in the static form. `inputs` leaves constants out. `attributes` has the integer ones,
        and `shape` is that of its first output, if known.
        """
        nodes: List[Dict[str, Any]] = self._described()["nodes"]
        return nodes

    @property
    def is_quantised(self) -> bool:
        if self.is_tflite:
            return bool(self._described()["tflite"]["is_quantised"])
        return any(is_quantised_op(node["op_type"]) for node in self.nodes)

    @property
    def is_tflite(self) -> bool:
        """The case itself is, so `nodes` are the file's operators, and the samples are in its layout and types."""
        return self.form == "tflite" and "tflite" in self._described()

    @property
    def codes(self) -> Dict[str, Sequence[float]]:
        """The scale and zero point of each quantised input and output of such a case."""
        return dict(self._described()["tflite"]["codes"]) if self.is_tflite else {}

    def declared_outputs(self) -> Dict[str, Dict[str, Any]]:
        """By name, each output's `dtype` and `shape`. None stands for a type, rank or size that is not known."""
        outputs: Dict[str, Dict[str, Any]] = self._described()["outputs"]
        return {name: dict(tensor) for name, tensor in outputs.items()}

    def _described(self) -> Dict[str, Any]:
        if self._graph is None:
            self.give_up("the driver reads the model's nodes, so its profile must not say reads_nodes = false")
        return self._graph

    def words(self, option: str) -> List[str]:
        """A text option, split like a shell line."""
        try:
            return shlex.split(self.options.get(option, ""))
        except ValueError as error:
            self.give_up("{}= cannot be split like a shell line: {}".format(option, error))

    def key_values(self, option: str) -> Dict[str, str]:
        """A table, or a list option whose items are `key=value`."""
        items = [item.partition("=") for item in self.options.get(option, ())]
        if not all(equals for _, equals, _ in items):
            self.give_up("each item of {} must be key=value; join the items with +".format(option))
        return {key.strip(): value.strip() for key, _, value in items}

    def keyword_arguments(self, option: str) -> Dict[str, Any]:
        """The same, with the values read as Python where they are."""
        arguments = self.key_values(option)
        for key, text in arguments.items():
            if key in self.options:  # Reports would show the one value, and the SDK would get the other.
                self.give_up("{0} is an option of its own: write {0}={1}, outside {2}=".format(key, text, option))
        return {key: python_value(text) for key, text in arguments.items()}

    @property
    def model(self) -> Any:
        """As bytes, or as a path when it is big. Runtimes usually take either."""
        if self._model is None:
            self._model = self.write_model(self._own_folder("model-"))
        return self._model

    @property
    def has_data_file(self) -> bool:
        return len(self._model_files) > 1

    def model_bytes(self) -> bytes:
        if self.has_data_file:
            self.refuse("the model is over 2 GiB, and this toolchain takes it as one file")
        return b"".join(chunks_of(self._model_files[self._model_name]))

    def model_file(self) -> str:
        """A copy of the model in `folder`; some tools rewrite it in place."""
        path = os.path.join(self.folder, self._model_name)
        return path if os.path.exists(path) else self.write_model(self.folder)

    def write_model(self, folder: str) -> str:
        """As `model.onnx` or `model.tflite`. Over 2 GiB, its weights go into `model.onnx.data`."""
        for name, pieces in self._model_files.items():
            with open(os.path.join(folder, name), "wb") as file:
                file.writelines(chunks_of(pieces))
        return os.path.join(folder, self._model_name)

    @property
    def _model_name(self) -> str:
        return "model.tflite" if self.form == "tflite" else "model.onnx"

    def refuse(self, message: str) -> NoReturn:
        """End as `unsupported`: the SDK said cleanly that it cannot do this."""
        raise JobEnded("unsupported", message)

    def fail(self, message: str) -> NoReturn:
        """End as `error`."""
        raise JobEnded("error", message)

    def give_up(self, message: str) -> NoReturn:
        """End as `broken`: the case or the set-up is at fault, so nothing is known about the SDK."""
        raise JobEnded("broken", message)

    def call(self, command: Sequence[str], **popen_arguments: Any) -> int:
        """Run a program, with its output going to the log, and return its exit code. A signal ends as `crash`."""
        try:
            code = subprocess.call(command, stdin=subprocess.DEVNULL, **popen_arguments)
        except OSError as error:
            self.give_up("cannot start {}: {}".format(command[0], error.strerror))
        if code < 0:
            raise JobEnded("crash", "{} died of {}".format(os.path.basename(command[0]), signal_name(-code)))
        return code

    def capture(self, command: Sequence[str], **popen_arguments: Any) -> Tuple[int, str]:
        """Like `call`, and also returns the end of what the program printed."""
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            try:
                code = self.call(command, stdout=file, stderr=subprocess.STDOUT, **popen_arguments)
            finally:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_BYTES_CAPTURED))
                printed = file.read()
                sys.stderr.buffer.write(printed)
                sys.stderr.flush()
        return code, printed.decode("utf-8", "replace")
