import jax
import numpy as np
import pytest

import msjax
from msjax.data.arrays import ArrayDataset
from msjax.training import adversarial, loop
from msjax.training.config import TrainConfig
from tests import synthetic


@pytest.mark.parametrize(("rate", "expected_fraction"), [(0.2, 0.2), (0.999, 0.75)])
def test_band_dropout_zeroes_entire_bands_but_never_all(rate, expected_fraction):
    images = np.ones((4000, 2, 2, 4), np.float32)
    actual = np.asarray(jax.jit(adversarial.drop_bands)(jax.random.key(0), images, None, rate))
    assert (actual == actual[:, :1, :1]).all()
    assert actual.any((1, 2, 3)).all()
    assert 1 - actual.mean() == pytest.approx(expected_fraction, abs=0.01)


@pytest.mark.slow
def test_adversarial_training_prefers_robust_band_to_more_accurate_bands(tmp_path):
    generator, labels = np.random.default_rng(0), np.arange(160) % 2
    images = 0.5 + 0.01 * generator.normal(size=(160, 8, 8, 4)).astype(np.float32)
    # RGB predicts every label, but by a margin that the attack can reverse. NIR has a margin beyond
    # the attack's budget, but predicts only 90% of the labels.
    images[..., :3] += 0.04 * labels[:, None, None, None]
    images[..., 3] += 0.4 * (labels ^ (generator.random(160) < 0.1))[:, None, None] - 0.2
    dataset = ArrayDataset(images, labels)

    def measure_robust_accuracy(attack_name):
        run = loop.TrainingRun(
            train_dataset=dataset,
            validation_dataset=dataset,
            config=TrainConfig(
                epochs=12, learning_rate=0.01, adversarial=attack_name, adversarial_budget=10
            ),
            seed=0,
            name=attack_name,
            checkpoint_directory=tmp_path / attack_name,
        )
        model, _ = loop.train_model(synthetic.create_random_model(), run)
        attacked = msjax.pgd(jax.random.key(0), model, images, labels, epsilon=10 / 255)
        return msjax.evaluate(model, (attacked, labels)).accuracy

    assert measure_robust_accuracy("none") < 0.3
    assert measure_robust_accuracy("pgd") > 0.75
