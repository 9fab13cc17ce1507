"""What the reference answers, and what it keeps."""

import dataclasses

import numpy as np
import pytest
from onnx import helper

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._verdict.reference import NoReference, Reference
from tests.helpers import case_of, model_from_text, normal


def with_domain(model, domain):
    proto = model.copy()
    proto.opset_import.append(helper.make_opsetid(domain, 1))
    return Model.from_proto(proto)


@pytest.mark.parametrize(("operator", "unvouched"), [("Abs", []), ("vendor.Mystery", ["b"])])
def test_an_output_with_no_stored_answer_gets_the_references(checker, operator, unvouched):
    model = model_from_text(f"g (float[4] x) => (float[4] a, float[4] b) {{ a = Neg (x)  b = {operator} (x) }}")
    x, stored = normal(4), normal(4, seed=1)
    case = Case("c", with_domain(model, "vendor"), ({"x": x},), expected=({"a": stored},))
    (answers,) = checker.reference.outputs(case)
    np.testing.assert_equal(answers, {"a": stored} if unvouched else {"a": stored, "b": abs(x)})
    assert checker.reference.unvouched(case) == unvouched


@pytest.mark.parametrize(
    ("draw", "scale", "repeats"),
    [
        ("n = RandomNormalLike (x)", 0, True),
        ("n = RandomNormalLike (x)", 1e-3, False),
        ("n = RandomNormalLike <seed = 5.0> (x)", 1, True),
        ("n = Dropout (x, half, yes)", 1, False),
        (
            """n = If (yes) <then_branch = t () => (float[32] a) { a = RandomUniformLike (x) },
                else_branch = e () => (float[32] b) { b = Neg (x) }>""",
            1,
            False,
        ),
    ],
)
def test_whether_a_random_model_repeats(checker, draw, scale, repeats):
    graph = f"g (float[32] x) => (float[32] y) {{ {draw}  y = Mul (n, k) }}"
    model = model_from_text(graph, k=np.float32(scale), half=np.float32(0.5), yes=True)
    assert checker.reference.repeats(case_of(model)) is repeats


def test_a_permitted_shortcut_is_not_taken(checker):
    def answer(level):
        node = f"com.microsoft.MatMulNBits <K = 32, N = 8, bits = 4, block_size = 32, accuracy_level = {level}>"
        codes = np.random.default_rng(0).integers(0, 256, (8, 1, 16), np.uint8)
        model = model_from_text(f"g (float[2,32] x) => (float[2,8] y) {{ y = {node} (x, w, s) }}", w=codes, s=normal(8))
        case = case_of(with_domain(model, "com.microsoft"))
        return checker.reference.computed(case)[0]["y"]

    np.testing.assert_array_equal(answer(4), answer(0))


@pytest.mark.parametrize(
    "failure", [Failure(Status.ERROR, "run", "bad_alloc"), Failure(Status.UNSUPPORTED, "run", "busy", transient=True)]
)
def test_a_mishap_of_the_reference_is_not_cached(checker, tmp_path, failure):
    class Unlucky:
        timeout = checker.runner.timeout

        def run(self, *arguments, **options):
            return Outcome(failure=failure)

    case, cache = case_of(model_from_text("g (float[4] x) => (float[4] y) { y = Neg (x) }")), Cache(tmp_path)
    with pytest.raises(NoReference):
        Reference(Unlucky(), cache).computed(case)
    (first, _) = Reference(checker.runner, cache).computed(dataclasses.replace(case))
    np.testing.assert_array_equal(first["y"], -case.inputs[0]["x"])
