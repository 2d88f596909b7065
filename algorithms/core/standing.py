"""Where the right answer stands among a model's outputs, in terms that do not depend on the model's confidence."""

import numpy as np
import torch
from torch import Tensor

_STANDARD_ERRORS = 3


def standing(outputs: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """The `margins` and `ranks` of an `Assessment`, from outputs (rows, choices) and each row's right choice.

    An answer that the model does not know (-1) stands at the mean of the outputs.
    """
    places = answers.clamp(min=0)[:, None]
    own = torch.where(answers >= 0, outputs.gather(1, places)[:, 0], outputs.mean(dim=1))
    is_own = torch.arange(outputs.shape[1], device=outputs.device) == answers[:, None]
    rivals = outputs.masked_fill(is_own, -torch.inf)
    margins = own - (rivals.amax(dim=1) if outputs.shape[1] > 1 else own)
    ranks = (rivals >= own[:, None]).sum(dim=1).float().log1p()
    return margins, ranks.masked_fill(margins.isnan(), torch.nan)


def orders_by_label(outputs: Tensor, answers: Tensor) -> bool:
    """Whether each choice's score tends to be higher where it is right, by a rank-sum test for each choice."""
    scores, count = outputs.double().log_softmax(dim=1).nan_to_num().numpy(), len(answers)
    excess = deviation = 0.0
    for choice in answers[answers >= 0].unique().tolist():
        is_right, ordered = (answers == choice).numpy(), np.sort(scores[:, choice])
        ranks = sum(np.searchsorted(ordered, scores[is_right, choice], side) for side in ("left", "right")) / 2
        excess += float(np.sum(ranks - count / 2))
        # Deviations are added, and not variances, since two choices' tests can be the same test.
        deviation += (is_right.sum() * (count - is_right.sum()) * (count + 1) / 12) ** 0.5
    return bool(excess > _STANDARD_ERRORS * deviation)
