import io

import numpy as np
import onnx
import pytest

from sdkdiff._cases.discover import load_case
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.settings import UserSettings


def load(path, **options):
    return load_case(str(path), UserSettings.of(**options))


def refusal(path, **options):
    """The one line with which a case is refused."""
    with pytest.raises(CaseError) as caught:
        load(path, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def put(path, content):
    """Writes text, bytes, an array or a dict of arrays in the format that the suffix names."""
    suffix = path.suffix.lower()
    if isinstance(content, str):
        content = content.encode()
    elif suffix in (".npy", ".npz") and not isinstance(content, bytes):
        buffer = io.BytesIO()
        np.savez(buffer, **content) if suffix == ".npz" else np.save(buffer, content)
        content = buffer.getvalue()
    elif isinstance(content, np.ndarray):
        content = onnx.numpy_helper.from_array(content).SerializeToString() if suffix == ".pb" else content.tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def same(first, second):
    """Whether two nests of arrays agree in type, shape and every bit."""
    return digest(first) == digest(second)
