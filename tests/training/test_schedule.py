import jax
import numpy as np
import pytest

from msjax.training import schedule
from msjax.training.config import TrainConfig


@pytest.mark.parametrize(
    ("warmup", "step_count"), [(0.2, 100), (0, 100), (0.15, 3), (0.15, 90_000)]
)
def test_cosine_schedule_matches_formula(warmup, step_count):
    length = schedule.get_schedule_length(TrainConfig(warmup=warmup), step_count)
    warmup_step_count = int(warmup * step_count)
    expected = np.concatenate(
        [
            np.linspace(0, 1, warmup_step_count + 1)[1:],
            np.cos(np.linspace(0, np.pi / 2, step_count - warmup_step_count, endpoint=False)) ** 2,
        ]
    )
    actual = jax.vmap(lambda step: schedule.compute_schedule_factor("cosine", step, length))(
        np.arange(step_count)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-7)


def test_plateau_schedule_requires_relative_improvement():
    config = TrainConfig(schedule="plateau", patience=1, learning_rate=1)
    scores = [0.5, 0.504, 0.504, 0.6, 0.6, 0.6]
    rates = [schedule.compute_base_learning_rate(config, scores[:epoch]) for epoch in range(7)]
    assert rates == pytest.approx([1, 1, 1, 0.1, 0.1, 0.1, 0.01])
    assert schedule.compute_base_learning_rate(config, [0.5] * 100) == 1e-6
    length = schedule.get_schedule_length(config, 100)
    assert schedule.compute_schedule_factor("plateau", 0, length) == 1


def test_cosine_schedule_ignores_validation_scores():
    config = TrainConfig(patience=0)
    assert schedule.compute_base_learning_rate(config, [0.5] * 9) == config.learning_rate
