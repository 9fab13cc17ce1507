"""Faults in one part of an output, as a wrong scale, offset or stride in an SDK's last step would make."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PartFault:
    output: str
    part: tuple[object, ...]
    times: float = 1
    plus: float = 0

    def applied_to(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A subgraph that does not end in this output is left alone."""
        if self.output not in outputs:
            return outputs
        faulty = outputs[self.output].copy()
        faulty[self.part] = faulty[self.part] * self.times + self.plus
        return outputs | {self.output: faulty}


_at = np.index_exp
PART_FAULTS = {
    "yolo-scores-zeroed": PartFault("output0", _at[:, 4:], times=0),
    "yolo-scores-halved": PartFault("output0", _at[:, 4:], times=0.5),
    "yolo-scores-shifted": PartFault("output0", _at[:, 4:], plus=0.1),
    "yolo-one-class-zeroed": PartFault("output0", _at[:, 5], times=0),
    "yolo-widths-scaled": PartFault("output0", _at[:, 2], times=1.25),
    "cut-one-class-halved": PartFault("score16", _at[:, 1], times=0.5),
    "face-depths-zeroed": PartFault("conv2d_21", _at[..., 2::3], times=0),
    "face-x-shifted": PartFault("conv2d_21", _at[..., 0::3], plus=8),
    "text-right-third-halved": PartFault("sigmoid_0.tmp_0", _at[..., 128:], times=0.5),
    "last-features-zeroed": PartFault("last_hidden_state", _at[..., -32:], times=0),
    "first-token-halved": PartFault("last_hidden_state", _at[:, 0], times=0.5),
    "last-classes-zeroed": PartFault("logits", _at[..., -40:], times=0),
    "first-class-shifted": PartFault("logits", _at[..., 0], plus=-8),
    "last-token-halved": PartFault("logits", _at[:, -1], times=0.5),
    "blazeface-widths-scaled": PartFault("regressors", _at[..., 2], times=1.25),
    "blazeface-keypoints-zeroed": PartFault("regressors", _at[..., 4:], times=0),
    "blazeface-coarse-scores-shifted": PartFault("classificators", _at[:, 512:], plus=-2),
    "detr-widths-scaled": PartFault("pred_boxes", _at[..., 2], times=1.25),
    "pose-visibilities-zeroed": PartFault("Identity", _at[:, 3::5], times=0),
    "pose-presences-halved": PartFault("Identity", _at[:, 4::5], times=0.5),
    "selfie-last-rows-zeroed": PartFault("activation_10", _at[:, -32:], times=0),
}
