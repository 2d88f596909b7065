"""How far a student's predictions are from a teacher's."""

from torch import Tensor
from torch.nn.functional import kl_div


def divergence(teacher: Tensor, student: Tensor) -> Tensor:
    """KL(softmax(teacher) ‖ softmax(student)) along the last axis."""
    return kl_div(student.log_softmax(-1), teacher.log_softmax(-1), reduction="none", log_target=True).sum(-1)
