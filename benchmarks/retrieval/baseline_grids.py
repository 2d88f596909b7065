"""The configs that each baseline is tuned over. Those that train on the retained records get 6 rounds, as a rule."""

from typing import Any

ROUNDS = 6


def grids(learning_rate: float) -> dict[str, list[dict[str, Any]]]:
    """`learning_rate` is training's. Most methods' best step does not follow it, so most steps are given outright."""

    def step(size: float, **rest: Any) -> dict[str, Any]:
        return {"step_scale": round(size / learning_rate, 4), **rest}

    fedosd = {"rounds": ROUNDS // 2, "recovery_rounds": ROUNDS // 2, "recovery_step_scale": 1}
    pga = {"rounds": ROUNDS, "momentum": 0.9, "early_stop": False}
    return {
        "finetune": [
            {"rounds": ROUNDS, "learning_rate": size} for size in (0.04, 0.08, 0.12, 0.18, 0.26, 0.38, 0.55, 0.8)
        ],
        "shortretrain": [step(size, rounds=ROUNDS) for size in (0.04, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.56)],
        # At an interval of 1 it replays every round, so it sends almost as much as retraining.
        "federaser": [{"interval": interval, "epoch_share": 0.5} for interval in (1, 2, 3, 5, 6, 10, 15, 30)],
        "fedosd": [
            *({**fedosd, "step_scale": scale, "project": "always"} for scale in (0.5, 0.8, 1.2, 1.8, 2.7, 4, 6)),
            {**fedosd, "step_scale": 2.2, "project": "returning"},
        ],
        "ferrari": [step(size, epochs=1, samples=20) for size in (0.1, 0.4, 0.7, 1.1, 1.6, 2.3, 3.2, 4.5)],
        "pga": [
            *(step(size, epochs=5, radius=0.8, **pga) for size in (0.0025, 0.005)),
            *(step(0.015, epochs=5, radius=radius, **pga) for radius in (0.5, 0.9, 1.6)),
            *(step(0.05, epochs=2, radius=radius, **pga) for radius in (0.18, 0.3, 0.6)),
        ],
        "gradascent": [
            *(step(size, epochs=5, early_stop=False) for size in (0.002, 0.004, 0.007, 0.01, 0.014)),
            *(step(size, epochs=30, early_stop=True) for size in (0.002, 0.004, 0.012)),
        ],
        "ewsga": [
            *(step(0.04, epochs=5, penalty=penalty, early_stop=False) for penalty in (4e3, 7e3, 12e3)),
            *(step(0.2, epochs=5, penalty=penalty, early_stop=False) for penalty in (11e3, 18e3, 35e3)),
            *(step(0.04, epochs=20, penalty=penalty, early_stop=True) for penalty in (3e3, 8e3)),
        ],
        "flipping": [
            *(step(size, epochs=1, rounds=ROUNDS) for size in (0.02, 0.04, 0.08, 0.16)),
            *(step(size, epochs=3, rounds=ROUNDS) for size in (0.005, 0.01, 0.02, 0.04)),
        ],
    }
