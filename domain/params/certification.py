"""Training that later erasures can be certified against."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting


@dataclass(frozen=True)
class CertificationParams(Section):
    mode: Literal["none", "fedavg", "sgd", "full_batch", "residual"] = setting(
        "none", "none; for r2d and d2d: fedavg (whole clients only), sgd or full_batch; for fedremoval: residual."
    )
    epsilon: float = setting(1.0, "ε of all the certified erasures between two retrainings, together.", gt=0, le=100)
    delta: float = setting(1e-5, "δ of the same.", ge=1e-12, le=0.1)
    sigma: float = setting(0.01, "Noise on every weight of every model released, the first included.", gt=0, le=1e6)
    erasures: int = setting(4, "Erasures that share ε and δ. The next one retrains.", ge=1, le=1000)
    radius: float | None = setting(None, "Project the weights on a ball of this radius. null: no projection.", gt=0)
    local_steps: int = setting(5, "fedavg: steps that every client takes in a round, in place of epochs.", ge=1)

    @property
    def enabled(self) -> bool:
        return self.mode != "none"
