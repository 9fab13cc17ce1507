"""What a build has lost, in its network's own terms, against the float model. It shares no code with sdkdiff.

Every figure is 0 for the float model itself. The limits were fixed before sdkdiff was run on any of these networks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.sign_offs.boxes import Outputs, overlaps, sigmoid, softmax

Losses = dict[str, float]
Measure = Callable[[Sequence[Outputs], Sequence[Outputs]], Losses]
"""From a build's outputs and the float model's, for each sample."""


@dataclass(frozen=True)
class Limit:
    unusable: float
    """A build that loses more than this is of no use."""
    worse_by: float
    """B is worse if it loses this much more than A. A few samples cannot tell less from another draw of noise."""


LIMITS = {
    # Of the confident boxes of either, those that the other lacks. One box in six may be chance.
    "boxes wrong": Limit(0.5, 0.25),
    # 1 - IoU. Under an IoU of 0.7 a box fails half of COCO's thresholds, which are 0.05 apart.
    "box misfit": Limit(0.3, 0.05),
    # The mean error of a probability. At 0.2, no threshold that was chosen in float means anything.
    "score error": Limit(0.2, 0.05),
    # Over the diagonal of the keypoints' extent. The usual limits of failure, a tenth of the distance between the
    # eyes and a fifth of the torso, both come to about 0.05.
    "keypoint distance": Limit(0.05, 0.01),
    # 1 - IoU. A quarter is a limb or a word missing.
    "mask misfit": Limit(0.25, 0.03),
    # One picture in four may be a near tie.
    "top-1 changed": Limit(0.5, 0.3),
    # In nats. 1 nearly triples the perplexity, and 0.1 is a third of what 4-bit weights cost SmolLM2.
    "KL divergence": Limit(1.0, 0.1),
    # 1 - cosine. Different inputs of one meaning lie about 0.1 apart, so from there neighbours change places.
    "embedding distance": Limit(0.1, 0.01),
}
_CONFIDENT, _SAME_BOX = 0.4, 0.5


def detections(decode: Callable[[Outputs], np.ndarray]) -> Measure:
    """A confident box needs a partner of any score, so that one which crosses a threshold by a hair is not lost."""

    def measure(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> Losses:
        wrong, misfits, score_errors = [], [], []
        for found, right in zip(map(decode, actual), map(decode, expected), strict=True):
            for box in right[right[:, 4] >= _CONFIDENT]:
                partner = _partner(box, found)
                wrong.append(partner is None)
                score_errors.append(box[4] if partner is None else abs(box[4] - partner[4]))
                if partner is not None:
                    misfits.append(1 - overlaps(box, partner[None])[0])
            wrong += [True for box in found[found[:, 4] >= _CONFIDENT] if _partner(box, right) is None]
        return {
            "boxes wrong": float(np.mean(wrong)),
            "box misfit": float(np.mean(misfits)) if misfits else 1.0,
            "score error": float(np.mean(score_errors)),
        }

    return measure


def _partner(box: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """The most confident of its class in its place."""
    return next(iter(others[(others[:, 5] == box[5]) & (overlaps(box, others) >= _SAME_BOX)]), None)


def face_keypoints(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> Losses:
    points, right = (_stacked(each, "conv2d_21").reshape(-1, 468, 3) for each in (actual, expected))
    present, rightly = (sigmoid(_stacked(each, "conv2d_31")) for each in (actual, expected))
    return {"keypoint distance": _distance(points, right), "score error": float(np.abs(present - rightly).mean())}


def body_keypoints(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> Losses:
    """Each has x, y, z, and logits for being visible and in the picture. Only those that float sees have a place."""
    points, right = (_stacked(each, "Identity").reshape(-1, 39, 5)[:, :33] for each in (actual, expected))
    seen = right[..., 3] > 0
    distances = [_distance(a[None, kept], b[None, kept]) for a, b, kept in zip(points, right, seen, strict=True)]
    return {
        "keypoint distance": float(np.mean(distances)),
        "score error": float(np.abs(sigmoid(points[..., 3:]) - sigmoid(right[..., 3:])).mean()),
        **mask("Identity_2", 0)(actual, expected),
    }


def _distance(points: np.ndarray, right: np.ndarray) -> float:
    diagonals = np.linalg.norm(np.ptp(right[..., :2], axis=1), axis=-1)
    return float((np.linalg.norm((points - right)[..., :2], axis=-1).mean(axis=1) / diagonals).mean())


def mask(output: str, threshold: float) -> Measure:
    def measure(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> Losses:
        found, right = (_stacked(each, output) > threshold for each in (actual, expected))
        return {"mask misfit": float(1 - (found & right).sum() / (found | right).sum())}

    return measure


def classes(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> Losses:
    """For each picture, token or frame of speech."""
    found, right = (softmax(_stacked(each, "logits")).clip(1e-30) for each in (actual, expected))
    return {
        "top-1 changed": float((found.argmax(axis=-1) != right.argmax(axis=-1)).mean()),
        "KL divergence": float((right * np.log(right / found)).sum(axis=-1).mean()),
    }


def embeddings(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> Losses:
    """For each token, patch or frame."""
    found, right = (_stacked(each, "last_hidden_state") for each in (actual, expected))
    return {"embedding distance": float(1 - _cosines(found, right).mean())}


def lowest_cosine(actual: Sequence[Outputs], expected: Sequence[Outputs]) -> float:
    """What the peer rule looks at: each whole output, over all samples."""
    return min(
        float(_cosines(_stacked(actual, name).ravel(), _stacked(expected, name).ravel())) for name in expected[0]
    )


def _cosines(found: np.ndarray, right: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(right, axis=-1)
    return np.nan_to_num((found * right).sum(axis=-1) / np.maximum(lengths, 1e-30))


def _stacked(outputs: Sequence[Outputs], name: str) -> np.ndarray:
    return np.float64([sample[name] for sample in outputs])
