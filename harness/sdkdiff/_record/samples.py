"""From what a script gave its SDK and got back, to samples as the float model takes and gives them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sdkdiff._cases.arrays import read_npz
from sdkdiff._cases.sample_set import evenly_spread
from sdkdiff._cases.signature import Port, input_ports, output_ports
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._record.spool import Build, read_call, read_steps
from sdkdiff._worker import preprocessing, values

_PICTURE_RANK = 4


class RecordedSamples:
    """Of one build. What does not fit its model is named in `not_replayed`."""

    def __init__(self, build: Build, model: AnyModel) -> None:
        self._build, self._model, self._ports = build, model, input_ports(model)
        option, self._built_in = preprocessing.BY_TOOLCHAIN.get(build.toolchain) or ("", lambda *_: None)
        self._preprocessing = build.options.get(option, {})
        self._batch = build.options.get("build", {}).get("rknn_batch_size", 1)
        self._is_nhwc = isinstance(model, TfliteModel) and not build.options.get("input_is_nchw")
        self._quantisations = model.quantisations if isinstance(model, TfliteModel) else {}
        self.not_replayed: dict[str, None] = {}

    def calibration(self, most: int | None = None) -> Iterator[Sample]:
        paths = self._build.calibration
        for path in (paths[at] for at in evenly_spread(min(most or len(paths), len(paths)), len(paths))):
            sample = read_npz(path) if self._build.case_folder else self._inputs(read_call(path)["inputs"], ())
            yield from filter(None, [sample])

    def calls(self, most: int) -> Iterator[tuple[Sample, Sample]]:
        """Inputs and outputs, with no inputs twice. Of too many, each shape of input gets its turn."""
        seen: list[Sample] = []
        for call in map(read_call, _varied(self._build.calls, most)):
            inputs, outputs = call["inputs"], self._outputs(call["outputs"])
            count = self._batch if all(array.shape[:1] == (self._batch,) for array in inputs.values()) else 1
            for place in range(count):
                sample = self._inputs(_part(inputs, place, count), self._build.channels_last)
                if sample is not None and not any(_are_equal(sample, other) for other in seen):
                    seen.append(sample)
                    yield sample, _part(outputs, place, self._batch)

    @property
    def links(self) -> dict[str, str]:
        return {
            _by_name(name, self._model.input_names): _by_name(output, self._model.output_names)
            for name, output in self._build.links.items()
        }

    def sequences(self, most: int) -> Iterator[Iterator[tuple[Sample, Sample]]]:
        """The inputs and outputs of each one's steps."""
        return map(self._steps, self._build.sequences[:most])

    def _steps(self, path: Path) -> Iterator[tuple[Sample, Sample]]:
        state = self.links.values()
        for call in read_steps(path):
            if (step := self._inputs(call["inputs"], self._build.channels_last, whole=False)) is None:
                return
            outputs = {_by_name(name, self._model.output_names): it for name, it in call["outputs"].items()}
            yield step, {name: array for name, array in outputs.items() if name not in state}

    def _inputs(self, given: Mapping[str, Array], channels_last: Sequence[str], *, whole: bool = True) -> Sample | None:
        sample, unused = {}, dict(given)
        for position, port in enumerate(self._ports):
            key = port.name if port.name in given else f"#{position}"
            if key not in given and not whole:
                continue
            if port.containers:
                sample.update(values.select(given, [key]) or values.to_arrays({port.name: None}))
            elif (array := self._as_input(given.get(key), position, port, key in channels_last)) is not None:
                sample[port.name] = array
            else:
                self.not_replayed[f"calls whose {port.name} cannot be turned into what the model takes"] = None
                return None
            unused = {name: array for name, array in unused.items() if values.owner(name) != key}
        self.not_replayed.update(dict.fromkeys(f"the value that was fed to the weight {name}" for name in unused))
        return sample

    def _as_input(self, array: Array | None, position: int, port: Port, is_channels_last: bool) -> Array | None:
        if array is None:
            return None
        is_picture = len(port.dims or ()) == _PICTURE_RANK
        if self._build.toolchain == "rknn" and is_picture:
            array = array[np.newaxis] if array.ndim < _PICTURE_RANK else array
            array = np.moveaxis(array, -1, 1) if is_channels_last else array
            array = np.moveaxis(array, 1, -1) if self._is_nhwc else array
        takes_codes = self._build.toolchain == "rknn" and port.name in self._quantisations
        if not takes_codes and (steps := self._built_in(self._preprocessing, position, array.shape)):
            try:
                array = (steps.for_channels_last() if self._is_nhwc and is_picture else steps).to_model(array)
            except ValueError:
                return None
        return np.asarray(array, port.dtype, order="C") if port.accepts(array.shape) else None

    def _outputs(self, got: Mapping[str, Array]) -> Sample:
        if "#0" not in got:
            return got
        names = self._model.output_names
        if len(names) != len(got):  # RKNN leaves out those that are constant.
            names = [name for name in names if name not in self._model.index.constants]
        if len(names) != len(got):
            self.not_replayed[f"its {len(got)} outputs, which are not the model's {len(names)}"] = None
            return {}
        ports = {port.name: port for port in output_ports(self._model)}
        return {name: self._as_output(it, ports[name]) for name, it in zip(names, got.values(), strict=True)}

    def _as_output(self, array: Array, port: Port) -> Array:
        """Where a `.tflite` model gives codes, an SDK may give what they stand for."""
        array = preprocessing.nncase_output(self._preprocessing, array, self._is_nhwc)
        if (own := self._quantisations.get(port.name)) and array.dtype.kind == "f":
            array = preprocessing.as_codes(array, own.scales[0], own.zero_points[0], port.dtype)
        return np.asarray(array)


def _by_name(key: str, names: Sequence[str]) -> str:
    return key if key in names or not key.startswith("#") else names[int(key[1:])]


def _varied(calls: Sequence[Path], most: int) -> list[Path]:
    """Each process has kept its own. A file's size stands for its shapes."""
    by_size = defaultdict(list)
    for path in calls:
        by_size[path.stat().st_size >> 6].append(path)
    spread = ([paths[at] for at in evenly_spread(min(most, len(paths)), len(paths))] for paths in by_size.values())
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*spread)))
    return sorted(itertools.islice(in_turn, most), key=calls.index)


def _part(batch: Sample, place: int, count: int) -> Sample:
    return batch if count == 1 else {name: np.array_split(array, count)[place] for name, array in batch.items()}


def _are_equal(one: Sample, other: Sample) -> bool:
    def first_values(array: Array) -> Array:
        return array.flat[:: array.size // 64 | 1]

    if one.keys() != other.keys():
        return False
    glances = (np.array_equal(first_values(one[name]), first_values(other[name])) for name in one)
    return all(glances) and all(np.array_equal(one[name], other[name]) for name in one)
