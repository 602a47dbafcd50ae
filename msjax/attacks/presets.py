"""The named attacks, as optimizer options and step schedules.

A budget (epsilon) is the maximum norm of a perturbation. APGD is PGD with momentum and an adaptive
step size (Croce and Hein 2020). The suffix `_ll` means that an attack targets the least likely
class.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from msjax.attacks.losses import LOSSES
from msjax.attacks.norm_ball import Norm
from msjax.attacks.optimizer import AttackOptions
from msjax.core.types import Task

DEFAULT_PGD_STEPS = 10
_DEFAULT_APGD_STEPS = {"classification": 50, "segmentation": 20}


class AttackConfig(NamedTuple):
    """The definition of an attack, apart from its budget.

    Attributes:
        options: The options of the optimizer.
        steps: The number of gradient steps, or None for the schedule of Kurakin et al. (2017):
            min(e + 4, 1.25 * e) steps of 1 / 255, rounded up, for a budget of e / 255.
        relative_step_size: The step size as a fraction of the budget.
        norm: The norm that the budget limits.
    """

    options: AttackOptions
    steps: int | Array | None = 0
    relative_step_size: float | Array = 0.0
    norm: Norm = "linf"

    def compute_schedule[ArrayType: (np.ndarray, Array)](
        self, epsilon: ArrayType
    ) -> tuple[ArrayType, ArrayType]:
        """Returns step sizes [N, 1, 1, C] and step counts [N] for the budgets [N, 1, 1, C]."""
        xp: Any = epsilon.__array_namespace__()
        if self.steps is not None:
            step_size = xp.multiply(self.relative_step_size, epsilon)
            return step_size, xp.full(len(epsilon), self.steps, np.int32)
        epsilon_8_bit = 255 * epsilon.max((1, 2, 3))
        # The factor is just below 1 because 255 * (4 / 255) may round to just above 4.
        steps = xp.ceil(xp.minimum(epsilon_8_bit + 4, 1.25 * epsilon_8_bit) * (1 - 1e-5))
        return xp.full_like(epsilon, 1 / 255), steps.astype(np.int32)

    def with_options(self, **changes: Any) -> AttackConfig:
        """Returns a copy with the given fields of `options` replaced."""
        return self._replace(options=self.options._replace(**changes))


NO_ATTACK = AttackConfig(AttackOptions())
RANDOM_NOISE = AttackConfig(AttackOptions(random_start=True, on_boundary=True))


def create_fgsm_config(*, least_likely: bool = False, iterative: bool = False) -> AttackConfig:
    """Returns FGSM: one step or iterative, and untargeted or toward the least likely class."""
    options = AttackOptions(targeted=least_likely, least_likely=least_likely)
    if iterative:
        return AttackConfig(options, steps=None)
    return AttackConfig(options, steps=1, relative_step_size=1.0)


def create_pgd_config(
    steps: int | Array, *, adaptive: bool = False, loss: str = "cross_entropy"
) -> AttackConfig:
    """Returns PGD from a random start, or APGD if `adaptive`.

    PGD's step sizes sum to 2.5 * epsilon, so it can cross the norm ball from any start. APGD's
    initial step size is 2 * epsilon.
    """
    options = AttackOptions(
        loss_index=LOSSES.index(loss), adaptive=adaptive, random_start=True, keeps_worst=True
    )
    return AttackConfig(options, steps, relative_step_size=2.0 if adaptive else 2.5 / steps)


def create_worst_case_configs(
    task: Task, *, pgd_steps: int = DEFAULT_PGD_STEPS, apgd_steps: int | None = None
) -> dict[str, AttackConfig]:
    """Returns the attacks that `worst_case` combines, by name, from cheapest to most expensive."""
    if apgd_steps is None:
        apgd_steps = _DEFAULT_APGD_STEPS[task.name]
    apgd_loss = "focused" if task.is_segmentation else "cross_entropy"
    apgd = create_pgd_config(apgd_steps, adaptive=True, loss=apgd_loss)
    apgd_margin = create_pgd_config(apgd_steps, adaptive=True, loss="margin")
    return {
        "fgsm": create_fgsm_config(),
        "pgd": create_pgd_config(pgd_steps),
        "apgd": apgd.with_options(random_stream=1),
        "apgd_margin": apgd_margin.with_options(random_stream=2),
    }


def create_sweep_configs(
    task: Task, *, pgd_steps: int, apgd_steps: int | None, restarts: int
) -> dict[str, AttackConfig]:
    """Returns each individual attack that `AttackEvaluator` can run, by name.

    The PGD variants stop on an image once all of its labels are misclassified.
    """
    configs = create_worst_case_configs(task, pgd_steps=pgd_steps, apgd_steps=apgd_steps)
    configs["pgd_l2"] = configs["pgd"]._replace(norm="l2")
    for name, config in configs.items():
        if config.options.keeps_worst:
            configs[name] = config.with_options(restarts=restarts, stops_early=True)
    return configs | {
        "fgsm_ll": create_fgsm_config(least_likely=True),
        "iterative": create_fgsm_config(iterative=True),
        "iterative_ll": create_fgsm_config(iterative=True, least_likely=True),
        "noise": RANDOM_NOISE,
    }
