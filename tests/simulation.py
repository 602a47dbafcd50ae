"""Simulated test sets with known true scores, as class counts of each scene.

Class counts [..., 3, K] are the true positives, support and predicted positives of K classes.
"""

import dataclasses
import functools

import numpy as np
import scipy.special

from msjax.tasks import metrics

# How accuracy varies between scenes. Each function samples an array of scene accuracies.
SCENE_EFFECTS = {
    "none": lambda generator, shape: np.full(shape, 0.8),
    "normal": lambda generator, shape: scipy.special.expit(generator.normal(1.4, 0.7, shape)),
    "skewed": lambda generator, shape: scipy.special.expit(generator.normal(3, 1.5, shape)),
    "beta": lambda generator, shape: generator.beta(4, 0.5, shape),
    "outliers": lambda generator, shape: np.where(generator.random(shape) < 0.15, 0.45, 0.95),
    "all_or_none": lambda generator, shape: 1.0 * (generator.random(shape) < 0.8),
}


def sample_class_counts(generator, support, recall):
    """Samples class counts for `support` [..., K]. A mistake on class k predicts class k + 1."""
    correct = generator.binomial(support, recall)
    return np.stack([correct, support, correct + np.roll(support - correct, 1, -1)], -2)


@dataclasses.dataclass(frozen=True)
class Population:
    """A distribution of scenes, each with a median of 225 labels of 3 classes.

    Attributes:
        effect: The key in `SCENE_EFFECTS` of the distribution of scene accuracies.
        size_sigma: The standard deviation of the logarithm of a scene's label count.
    """

    effect: str
    size_sigma: float = 0

    def sample_scenes(self, generator, shape):
        """Returns each scene's support [..., K] and accuracy [..., 1]."""
        sizes = np.ceil(225 * generator.lognormal(0, self.size_sigma, shape)).astype(int)
        support = generator.multinomial(sizes, generator.dirichlet([5, 3, 2], shape))
        return support, SCENE_EFFECTS[self.effect](generator, shape)[..., None]

    def sample_scene_counts(self, generator, shape):
        """Returns the class counts [..., 3, K] of each scene."""
        return sample_class_counts(generator, *self.sample_scenes(generator, shape))

    @functools.cached_property
    def true_scores(self):
        """The population's accuracy and mean IoU, estimated from 40,000 scenes."""
        total = self.sample_scene_counts(np.random.default_rng(99), 40_000).sum(0)
        return {"accuracy": metrics.compute_accuracy(total), "miou": metrics.compute_miou(total)}

    def draw_models(self, generator, scene_count, seed_count, offsets, seed_sigma=0.1):
        """Returns class counts [M, S, U, 3, K] of M models and S training seeds on U scenes.

        The log-odds of a correct prediction is that of the scene, plus the model's entry of
        `offsets` [M], noise for each model and scene, and noise of `seed_sigma` for each seed.
        """
        support, accuracy = self.sample_scenes(generator, scene_count)
        shape = (len(offsets), seed_count, scene_count, 1)
        logits = (
            scipy.special.logit(accuracy)
            + np.reshape(offsets, (-1, 1, 1, 1))
            + generator.normal(0, 0.2, (shape[0], 1, scene_count, 1))
            + generator.normal(0, seed_sigma, (*shape[:2], 1, 1))
        )
        support = np.broadcast_to(support, (*shape[:3], support.shape[-1]))
        return sample_class_counts(generator, support, scipy.special.expit(logits))


def measure_coverage(estimates, true_value):
    """Returns the fraction of intervals that contain `true_value`, and their mean width."""
    low, high = np.array([estimate.interval for estimate in estimates]).T
    return np.mean((low <= true_value) & (true_value <= high)), np.mean(high - low)


POPULATIONS = [Population(effect, sigma) for effect in SCENE_EFFECTS for sigma in (0, 1)]
