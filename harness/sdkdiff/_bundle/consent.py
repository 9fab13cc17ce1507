"""What the user has agreed to hand over, and the refusal when a bundle needs more.

The last check before a bundle is written searches its bytes for the user's values and names. It trusts nothing that the
reducer or the anonymiser believe, so a mistake of theirs is a refusal and not a leak.
"""

import functools
import io
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from sdkdiff._bundle.anonymise import is_generated
from sdkdiff._bundle.disclosure import private_words
from sdkdiff._bundle.scrub import is_distinctive, standing_alone
from sdkdiff._cases.case import Case
from sdkdiff._core.errors import UsageError
from sdkdiff._core.outcome import Array
from sdkdiff._core.paths import PACKAGE_DIR, data_dir
from sdkdiff._diagnose.causes import first_few
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.tflite.tensors import DOMAIN as TFLITE
from sdkdiff._reduce.privacy import data_tensors, embedded_values, held, is_commonplace, messages, private_embedded
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._toolchains.toolchain import Toolchain

_MOST_NAMES_LISTED = 6
_WINDOW = 8
_LEAST_DISTINCT_BYTES = 7
"""In a window. Round numbers, which made-up values may share with real ones by chance, have fewer."""
_LEAST_ELEMENTS, _LEAST_DISTINCT_ELEMENTS = 8, 4
"""A tensor with less variety could equal a made-up one by chance."""
_CHUNK = 1 << 20
_VENDORS_DOMAINS = ("com.microsoft", "com.ms.", TFLITE)


@dataclass(frozen=True)
class Consent:
    """What may go into a bundle, should the fault need it. Also what did go in."""

    values: bool = False
    names: bool = False


def require_consent_for_whole(case: Case, b: Toolchain, consent: Consent) -> None:
    if not consent.values:
        why = f" ({obstacle})" if (obstacle := why_only_whole(b, case)) else ""
        raise UsageError(
            f"a bundle that is not reduced{why} holds the whole of {case.name}, with your real weights and inputs. "
            "If you may share them, add --keep-values."
        )


def require_consent_for_values(private: Sequence[str], stopped: str, consent: Consent) -> None:
    """`stopped` says why reducing ended early, if it did."""
    if private and not consent.values:
        why = f"reducing stopped ({stopped}) with real values left" if stopped else ""
        raise UsageError(
            f"{why or 'the fault does not show with made-up values, so the bundle needs your real ones'} in "
            f"{first_few(private, _MOST_NAMES_LISTED)}. If you may share them, add --keep-values. "
            "`sdkdiff reduce` shows what would go in."
        )


def audit(
    files: Mapping[str, bytes], original: Case, toolchains: Iterable[Toolchain], kept: Collection[str], consent: Consent
) -> Consent:
    """What of the user's is in the bytes of `files`, but for the names in `kept`. Raises UsageError without consent."""
    values = leaked_values(original, files)
    if values and not consent.values:
        raise UsageError(
            f"the bundle would hold your real values of {first_few(values, _MOST_NAMES_LISTED)}, so none was written. "
            "If you may share them, add --keep-values."
        )
    words = words_of(original).union(*map(private_words, toolchains)).difference(kept)
    names = leaked_names(words, files)
    if names and not consent.names:
        raise UsageError(
            f"the bundle would hold these words of yours, which cannot be replaced: "
            f"{first_few(list(map(repr, names)), _MOST_NAMES_LISTED)}. If you may share them, add --keep-names."
        )
    return Consent(bool(values), bool(names))


def leaked_values(original: Case, files: Mapping[str, bytes]) -> list[str]:
    """The user's tensors of which `files` hold two float32 values in a row, or as many bytes of another type."""
    contents = list(_unpacked(files))
    arrays = [array for name, content in contents for array in _arrays_in(name, content)]
    # Protobuf stores some numbers in a coding of its own.
    stored = [*(content for _, content in contents), *map(_bytes_of, arrays)]
    windows = np.unique(np.concatenate([_telling_windows(content, 1) for content in stored]))
    whole = {_whole(array) for array in arrays} - {None}
    sizes = {array.size for array in arrays}
    return list(
        dict.fromkeys(
            name
            for name, array in _real_arrays(original)
            if (_shares_a_window(array, windows) or (array.size in sizes and _whole(array) in whole))
            and not is_commonplace(array)
        )
    )


def leaked_names(words: Iterable[str], files: Mapping[str, bytes]) -> list[str]:
    """Those of the user's `words` that stand in `files`, and that neither sdkdiff nor ONNX would have written."""
    text = "\n".join(line for name, content in _unpacked(files) for line in _text_in(name, content))
    present = [word for word in words if word in text and _could_identify(word) and standing_alone([word]).search(text)]
    return sorted(
        word for word in present if word not in _public_text() or not standing_alone([word]).search(_public_text())
    )


def words_of(case: Case) -> set[str]:
    """Every text in a case."""
    models = [model for model in (case.model, case.source_model) if isinstance(model, AnyModel)]
    words = {word for model in models for word in _strings(model.proto)}
    for sample in (*case.inputs, *case.calibration, *case.expected):
        words.update(str(item) for array in sample.values() if array.dtype.kind in "OU" for item in array.flat)
    if labels := case.labels:
        texts = [array for array in labels.samples if array is not None and array.dtype.kind in "OU"]
        words.update(labels.classes, (str(item) for array in texts for item in array.flat))
    words.update(case.encodings, case.tolerances, case.sequences.names if case.sequences else ())
    words.update([] if case.builtin else [case.name, case.description, case.link, *case.tags])
    return words


def _could_identify(word: str) -> bool:
    is_ours = is_generated(word) or word.startswith(("ai.onnx", *_VENDORS_DOMAINS))
    return is_distinctive(word) and not is_ours and any(map(str.isalpha, word))


def _real_arrays(case: Case) -> Iterator[tuple[str, Array]]:
    source = case.source_model
    for each in (case, *([Case(case.name, source, ())] if isinstance(source, Model) else [])):
        yield from ((name, array) for name in data_tensors(each) for array in held(each, name))
        yield from ((item.name, item.values) for item in private_embedded(each.model.proto))
    for name, encoding in case.encodings.items():
        yield from ((f"the encoding of {name}", np.array(encoding.scales, dtype)) for dtype in (np.float32, np.float64))


def _unpacked(files: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    for name, content in files.items():
        if name.endswith(".npz"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                yield from ((f"{name}/{member}", archive.read(member)) for member in archive.namelist())
        else:
            yield name, content


def _arrays_in(name: str, content: bytes) -> Iterator[Array]:
    if name.endswith(".npy"):
        yield np.load(io.BytesIO(content))
    elif name.endswith((".onnx", ".tflite")):
        proto = onnx.load_from_string(content) if name.endswith(".onnx") else TfliteModel.of_file(content).proto
        yield from map(onnx.numpy_helper.to_array, proto.graph.initializer)
        yield from (item.values for item in embedded_values(proto))


def _text_in(name: str, content: bytes) -> Iterator[str]:
    """Without the numbers, whose bytes could spell a short name by chance."""
    if name.endswith(".npy"):
        array = np.load(io.BytesIO(content))
        yield name.partition(".npz/")[2].removesuffix(".npy")
        yield from map(str, array.flat if array.dtype.kind in "SU" else ())
    elif name.endswith((".onnx", ".pb")):
        yield from _strings((onnx.ModelProto if name.endswith(".onnx") else onnx.TensorProto).FromString(content))
    else:
        yield content.decode(errors="replace")


def _strings(root: Message) -> Iterator[str]:
    vendors_words: set[str] = set()
    for message in messages(root):
        # The operators that a runtime defines, and the names of their attributes, are its vendor's words.
        if isinstance(message, onnx.NodeProto) and message.domain.startswith(_VENDORS_DOMAINS):
            vendors_words.update(each.name for each in message.attribute)
            yield from (message.name, *message.input, *message.output, message.doc_string)
            continue
        for field in message.DESCRIPTOR.fields:
            if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES) and field.name != "raw_data":
                value = getattr(message, field.name)
                items = [value] if isinstance(value, str | bytes) else value
                texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in items)
                yield from (text for text in texts if text not in vendors_words)


def _bytes_of(array: Array) -> bytes:
    return b"" if array.dtype.kind in "OUS" else array.tobytes()


def _telling_windows(content: bytes, step: int) -> Array:
    """Every `step`th run of eight bytes that is varied enough not to recur by chance, as a number."""
    if len(content) < _WINDOW:
        return np.zeros(0, np.uint64)
    windows = np.ndarray((len(content) - _WINDOW) // step + 1, np.uint64, content, strides=(step,)).copy()
    ordered = np.sort(windows.view(np.uint8).reshape(-1, _WINDOW), axis=1)
    steps = np.diff(ordered, axis=1)
    # Consecutive codes are what a count gives.
    return np.asarray(windows[((steps > 0).sum(axis=1) + 1 >= _LEAST_DISTINCT_BYTES) & (steps.max(axis=1) > 1)])


def _shares_a_window(array: Array, windows: Array) -> bool:
    content, step = _bytes_of(array), array.dtype.itemsize
    for start in range(0, len(content) - _WINDOW + 1, _CHUNK) if windows.size else ():
        part = content[start : start + _CHUNK + _WINDOW]
        own = np.ndarray((len(part) - _WINDOW) // step + 1, np.uint64, part, strides=(step,))
        if (windows[np.minimum(np.searchsorted(windows, own), windows.size - 1)] == own).any():
            return True
    return False


def _whole(array: Array) -> bytes | None:
    """For tensors of small integers, such as token ids, whose bytes are too alike for windows."""
    if array.dtype.kind not in "iuf" or array.size < _LEAST_ELEMENTS:
        return None
    values = array.astype(np.float64).ravel()
    is_count = np.unique(np.diff(values)).size == 1
    return None if is_count or np.unique(values).size < _LEAST_DISTINCT_ELEMENTS else values.tobytes()


@functools.cache
def _public_text() -> str:
    """All that sdkdiff and ONNX can say by themselves. A tensor called `expected` does not make that word a leak."""
    folders = (PACKAGE_DIR, data_dir("toolchains"))
    files = [file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".j2", ".toml")]
    schemas = onnx.defs.get_all_schemas_with_history()
    described = [f"{name} {item.description}" for schema in schemas for name, item in schema.attributes.items()]
    return "\n".join([*(file.read_text() for file in files), *described, *(schema.name for schema in schemas)])
