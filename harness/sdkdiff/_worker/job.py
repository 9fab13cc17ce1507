"""All that a driver sees: what to run, and the means to say how it went."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from typing import Any, Callable, Dict, List, NoReturn, Optional, Sequence, Tuple

Sample = Dict[str, Any]

_MOST_BYTES_CAPTURED = 32 << 10
_QUANTISED_OP = re.compile(r"(Dynamic|De)?[Qq]uantizeLinear|QLinear|QGemm|(Conv|MatMul)Integer")


class JobEnded(Exception):
    """A driver knows which status its failure deserves. Any other exception from it is an `error`."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return "signal {}".format(number)


class Job:
    def __init__(
        self,
        request: Dict[str, Any],
        scratch: str,
        announce_stage: Callable[[str], None],
        ask: Callable[[Dict[str, Any]], Any],
    ) -> None:
        self.model: Any = request["model"]
        """The ONNX model as bytes, or as a path when it is big. Runtimes usually take either."""
        self.tflite: Optional[bytes] = request["tflite"]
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
        self.settings: Dict[str, Any] = request["settings"]
        """The profile's `[settings]` table. It is shared between jobs, so leave it as it is."""

        self.placement: Dict[str, Sequence[str]] = {}
        """To fill in: node label to (core, reason)."""
        self.numerics: Dict[str, Any] = {}
        """To fill in where this run differs from the profile's `[numerics]`, such as `node_precisions`."""
        self.facts: List[str] = []
        self.notes: List[str] = []

        self.stage = announce_stage
        """Call with `compile`, `run` or the like before each step, so that a crash or hang is put down to it."""
        self.used_folder: Optional[str] = None
        self._scratch = scratch
        self._ask = ask
        self._nodes: Optional[List[Dict[str, Any]]] = None

    @property
    def folder(self) -> str:
        """A folder for this job alone, deleted after it."""
        if self.used_folder is None:
            self.used_folder = tempfile.mkdtemp(prefix="job-", dir=self._scratch)
        return self.used_folder

    @property
    def nodes(self) -> List[Dict[str, Any]]:
        """The model's nodes in order, each with `label`, `name`, `op_type`, `inputs`, `outputs` and `constant`.

        `name` is its name in `deployable_model()`. `inputs` leaves constants out.
        """
        if self._nodes is None:
            self._nodes = self._ask({"ask": "nodes"})
        return self._nodes

    @property
    def is_quantised(self) -> bool:
        return any(_QUANTISED_OP.match(node["op_type"]) for node in self.nodes)

    def declared_outputs(self) -> Dict[str, Dict[str, Any]]:
        """By name, each output's `dtype` and `shape`. None stands for a type, rank or size that is not known."""
        outputs: Dict[str, Dict[str, Any]] = self._ask({"ask": "outputs"})
        return outputs

    def deployable_model(self, *, inner_shapes: bool = False) -> bytes:
        """The model with every node named, the samples' shapes fixed, and no weights listed as inputs.

        With `inner_shapes`, ONNX's shape inference has been run on it.
        """
        model: bytes = self._ask({"ask": "deployable", "inner_shapes": inner_shapes})
        return model

    def quantised_model(self, bits: int, *, per_channel: bool = False, widen: Sequence[str] = ()) -> bytes:
        """`deployable_model()` as a QDQ graph, the same bytes for every SDK. `widen` names tensors to get 16 bits.

        Encodings override calibration. The nodes that stay in float are entered in `numerics`.
        """
        self.stage("quantise")
        answer = self._ask({"ask": "quantised", "options": {"bits": bits, "per_channel": per_channel, "widen": widen}})
        if "status" in answer:
            raise JobEnded(answer["status"], answer["message"])
        in_float = set(answer["float_nodes"])
        self.numerics["node_precisions"] = {node["label"]: "float32" for node in self.nodes if node["name"] in in_float}
        model: bytes = answer["model"]
        return model

    def words(self, option: str) -> List[str]:
        """A text option, split like a shell line."""
        try:
            return shlex.split(self.options.get(option, ""))
        except ValueError as error:
            self.give_up("{}= cannot be split like a shell line: {}".format(option, error))

    def key_values(self, option: str) -> Dict[str, str]:
        """A list option whose items are `key=value`."""
        items = [item.partition("=") for item in self.options.get(option, ())]
        if not all(equals for _, equals, _ in items):
            self.give_up("each item of {} must be key=value; join the items with +".format(option))
        return {key.strip(): value.strip() for key, _, value in items}

    def model_bytes(self) -> bytes:
        if isinstance(self.model, bytes):
            return self.model
        with open(self.model, "rb") as file:
            return file.read()

    def model_file(self) -> str:
        """A copy of the model as `model.onnx` in `folder`; some tools rewrite it in place."""
        path = os.path.join(self.folder, "model.onnx")
        if not os.path.exists(path):
            with open(path, "wb") as file:
                file.write(self.model_bytes())
        return path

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
