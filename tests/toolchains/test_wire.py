"""Messages between sdkdiff and its workers."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from sdkdiff._core.digest import digest
from sdkdiff._worker import wire
from sdkdiff._worker.messages import one_line

_shapes = numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3)
_dtypes = numpy_st.boolean_dtypes() | numpy_st.integer_dtypes() | numpy_st.floating_dtypes()
_arrays = numpy_st.arrays(_dtypes, _shapes)
_leaves = st.none() | st.integers() | st.floats() | st.text() | st.binary() | _arrays | _arrays.map(np.transpose)
_messages = st.recursive(_leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


def _stream(*messages):
    return io.BytesIO(b"".join(chunk for message in messages for chunk in wire.encode_message(message)))


@settings(derandomize=True, deadline=None)
@given(first=_messages, second=_messages)
def test_messages_come_back_bit_for_bit_and_in_order(first, second):
    stream = _stream(first, second)
    assert digest(wire.read_message(stream.read), wire.read_message(stream.read)) == digest(first, second)
    assert stream.read() == b""


def test_strings_travel_without_pickle():
    texts = np.array([["a", "é\0"], [b"raw", ""]], dtype=object)
    assert wire.read_message(_stream(texts).read).tolist() == [["a", "é\0"], ["raw", ""]]


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match="cannot send a set"):
        wire.encode_message({"x": {1}})


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        ("[ONNXRuntimeError] : 11 : EP_FAIL : Failed to finalize QNN graph.\n", "Failed to finalize QNN graph."),
        (
            "[ONNXRuntimeError] : 1 : FAIL : /onnxruntime_src/onnxruntime/core/graph/model.cc:149 onnxruntime::Model::"
            "Model(onnx::ModelProto&&, const onnxruntime::PathString&) Unsupported model IR version: 10",
            "Unsupported model IR version: 10",
        ),
        (
            "Status Message: /onnxruntime_src/math/ops.h:560 void onnxruntime::Iterator::Append(ptrdiff_t) const "
            "[with T = float] axis == 1 was false. Cannot broadcast (2 by 3)",
            "Status Message: axis == 1 was false. Cannot broadcast (2 by 3)",
        ),
        ("Status Message: gather.cc:83 Compute index out of bounds", "Status Message: index out of bounds"),
        ("Exception from src/core.cpp:109:\nCheck 'x' failed at src/a.cpp:7:\nBad axis", "Check 'x' failed: Bad axis"),
    ],
)
def test_exceptions_lose_their_source_lines_and_keep_their_reason(raw, plain):
    assert one_line(RuntimeError(raw)) == plain
