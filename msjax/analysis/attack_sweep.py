"""Counts a model's outcomes under attack, for many budgets and band groups at once.

All pairs of a budget and an example are packed into full batches of one compiled program. The
expensive attacks skip the pairs that are already misclassified.

Class counts [T, N, 3, K] are the true positives, support and predicted positives of K classes, for
T budgets and N examples. A condition is a band group, an attack name and a budget. Besides the
single attacks, the name can be `worst` (the strongest of FGSM, PGD and two APGD attacks on each
example), `transfer` (PGD on a surrogate model) or `unbounded` (APGD with the full value range as
its budget).
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from msjax.analysis import statistics
from msjax.analysis.class_spectra import sum_class_spectra
from msjax.analysis.conditions import Condition
from msjax.analysis.evaluation import count_batch_outcomes
from msjax.analysis.worst_case import select_lowest_accuracy
from msjax.attacks import class_removal, presets
from msjax.attacks.losses import compute_label_weights
from msjax.attacks.optimizer import AttackInputs, AttackResult, run_attack
from msjax.attacks.presets import AttackConfig
from msjax.core.predictor import Fused
from msjax.core.types import Batch, Dataset
from msjax.runtime import sharding
from msjax.runtime.batching import choose_batch_size, iterate_padded_indices, read_device_batch
from msjax.runtime.progress import create_progress_bar
from msjax.tasks import metrics

# The suffix `_ll` means that the attack targets the least likely class.
FGSM_VARIANTS = ("fgsm", "fgsm_ll", "iterative", "iterative_ll")
# The attacks that aim to lower the score. Class removal has a different goal, and is not listed.
ATTACK_NAMES = ("worst", *FGSM_VARIANTS, "pgd", "pgd_l2", "apgd", "apgd_margin")

# Batches are smaller than for inference: gradients need memory, and few examples remain for the
# expensive attacks.
_PIXELS_PER_DEVICE = 2**17


@dataclasses.dataclass(frozen=True)
class AttackIterations:
    """The iteration counts of the attacks.

    Attributes:
        steps: The number of PGD steps.
        strong_steps: The number of steps of APGD and of class removal; None for their defaults.
        restarts: The number of restarts of PGD and APGD.
    """

    steps: int = presets.DEFAULT_PGD_STEPS
    strong_steps: int | None = None
    restarts: int = 1


class SweepBatch(NamedTuple):
    """A device batch, with the budget and example index of each entry. Padding comes last."""

    batch: Batch[Array]
    budget_indices: np.ndarray
    example_indices: np.ndarray
    unpadded_size: int

    def store_results(self, destination: np.ndarray, results: np.ndarray) -> None:
        """Writes the unpadded entries of `results` to `destination` [T, N, ...]."""
        size = self.unpadded_size
        destination[self.budget_indices[:size], self.example_indices[:size]] = results[:size]


class AttackEvaluator:
    """Attacks one model on one dataset. Unless stated otherwise, `budgets` is [T, C]."""

    def __init__(
        self,
        key: Array,
        model: Fused,
        dataset: Dataset,
        iterations: AttackIterations,
        *,
        batch_size: int | None = None,
    ) -> None:
        """Prepares the attacks. `key` seeds their random starts, and `batch_size` is a maximum."""
        self.key, self.model, self.dataset = key, model, dataset
        self.task, self.channel_count = dataset.info.task, dataset.info.channel_count
        self.batch_size = choose_batch_size(
            dataset, batch_size, pixels_per_device=_PIXELS_PER_DEVICE
        )
        self.cluster_ids = statistics.assign_clusters(dataset.scenes)
        self.attack_configs = presets.create_sweep_configs(
            self.task,
            pgd_steps=iterations.steps,
            apgd_steps=iterations.strong_steps,
            restarts=iterations.restarts,
        )
        self._ensemble_names = tuple(presets.create_worst_case_configs(self.task))
        self._class_removal_steps = iterations.strong_steps or class_removal.DEFAULT_STEPS
        self._counts_cache: dict[tuple[str, bytes], np.ndarray] = {}

    @functools.cached_property
    def clean_counts(self) -> np.ndarray:
        """The class counts [N, 3, K] without an attack."""
        chunks = []
        for entry in self.iterate_batches(np.ones((1, len(self.cluster_ids)), bool)):
            counts = self._count_batch(self.compute_clean_logits(entry.batch), entry.batch)
            chunks.append(counts[: entry.unpadded_size])
        return np.concatenate(chunks)

    def sweep_budgets(
        self, budgets: Mapping[Condition, np.ndarray], surrogate: Fused | None = None
    ) -> Iterator[dict[Condition, np.ndarray]]:
        """Yields class counts [N, 3, K] by condition, one attack at a time.

        For segmentation, `worst` also yields the attacks of its ensemble, since the selection that
        minimizes mean IoU is made later.

        Args:
            budgets: The budget [C] of each condition.
            surrogate: The model on which `transfer` conditions compute their attacks.
        """
        for name in dict.fromkeys(condition.name for condition in budgets):
            conditions = [condition for condition in budgets if condition.name == name]
            # If a model reads one band group, that group and `all` have the same budget.
            unique_budgets, budget_indices = np.unique(
                [budgets[condition] for condition in conditions], axis=0, return_inverse=True
            )
            attack_names = [name]
            if name == "worst" and self.task.is_segmentation:
                attack_names += self._ensemble_names
            results = {}
            for attack_name in attack_names:
                if attack_name == "transfer":
                    assert surrogate is not None
                    counts = self.count_transfer_outcomes(surrogate, unique_budgets)
                else:
                    config_name = "apgd" if attack_name == "unbounded" else attack_name
                    counts = self.count_outcomes(config_name, unique_budgets)
                for condition, index in zip(conditions, budget_indices.ravel(), strict=True):
                    results[condition._replace(name=attack_name)] = counts[index]
            yield results

    def count_outcomes(self, name: str, budgets: np.ndarray) -> np.ndarray:
        """Returns class counts [T, N, 3, K] under one of `ATTACK_NAMES`, or under `noise`."""
        if name == "worst":
            return self._count_worst_case(budgets)
        config = self.attack_configs[name]
        uncached = [row for row in budgets if (name, row.tobytes()) not in self._counts_cache]
        if uncached:
            pending = (
                _has_correct_prediction(self.clean_counts) if config.options.keeps_worst else True
            )
            attack = functools.partial(self.attack_batch, config)
            uncached_budgets = np.array(uncached)
            counts = self._count_pending(attack, uncached_budgets, pending)
            self._cache_counts(name, uncached_budgets, counts)
        return np.stack([self._counts_cache[name, budget.tobytes()] for budget in budgets])

    def count_transfer_outcomes(self, surrogate: Fused, budgets: np.ndarray) -> np.ndarray:
        """Returns class counts [T, N, 3, K] on the images that PGD computes for `surrogate`."""
        config = self.attack_configs["pgd"].with_options(stops_early=False, restarts=1)

        def run_transfer(batch: Batch[Array], batch_budgets: np.ndarray) -> AttackResult:
            images = self.attack_batch(config, batch, batch_budgets, model=surrogate).images
            attacked_batch = batch._replace(images=images)
            return self.attack_batch(presets.NO_ATTACK, attacked_batch, batch_budgets)

        return self._count_pending(run_transfer, budgets)

    def compute_class_mean_spectra(self, budgets: np.ndarray) -> np.ndarray:
        """Returns each class's mean spectrum [T, 2, K, C], clean and then under FGSM."""
        class_count = self.clean_counts.shape[-1]
        sums = np.zeros((len(budgets), 2, class_count, self.channel_count))
        counts = self._repeat_clean_counts(budgets)
        for entry in self.iterate_batches(np.ones(counts.shape[:2], bool)):
            batch, batch_budgets = entry.batch, budgets[entry.budget_indices]
            result = self.attack_batch(self.attack_configs["fgsm"], batch, batch_budgets)
            batch_sums = sum_class_spectra(batch, result.images, class_count, self.task)
            np.add.at(sums, entry.budget_indices, sharding.gather_to_host(batch_sums))
            entry.store_results(counts, self._count_batch(result.logits, batch))
        self._cache_counts("fgsm", budgets, counts)
        return metrics.divide_or_nan(sums, self.clean_counts[:, metrics.SUPPORT].sum(0)[:, None])

    def count_class_removal(
        self, removed_class: int, budgets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Runs the attack that removes `removed_class` from the predicted segmentations.

        Returns:
            Class counts [T, N, 3, K], and the pixel counts [T, N, 2, 2] of `count_removed_pixels`.
        """
        counts = self._repeat_clean_counts(budgets)
        pixel_counts = np.zeros((*counts.shape[:2], 2, 2), np.int64)
        for entry in self.iterate_batches(np.ones(counts.shape[:2], bool)):
            batch, batch_budgets = entry.batch, budgets[entry.budget_indices]
            clean_logits, result = self.remove_class(removed_class, batch, batch_budgets)
            batch_pixel_counts = class_removal.count_removed_pixels(
                clean_logits, result.logits, batch.labels >= 0, removed_class
            )
            entry.store_results(pixel_counts, sharding.gather_to_host(batch_pixel_counts))
            entry.store_results(counts, self._count_batch(result.logits, batch))
        return counts, pixel_counts

    def iterate_batches(self, pending_mask: np.ndarray) -> Iterator[SweepBatch]:
        """Yields batches of the budget and example pairs where `pending_mask` [T, N] is True."""
        budget_indices, example_indices = np.nonzero(pending_mask)
        pair_count = len(example_indices)
        with create_progress_bar("Attacks", pair_count, "image") as progress_bar:
            for pairs, pair_mask in iterate_padded_indices(pair_count, self.batch_size):
                batch = read_device_batch(self.dataset, example_indices[pairs], pair_mask)
                size = int(pair_mask.sum())
                yield SweepBatch(batch, budget_indices[pairs], example_indices[pairs], size)
                progress_bar.update(size)

    def attack_batch(
        self,
        config: AttackConfig,
        batch: Batch[Array],
        budgets: np.ndarray,
        *,
        model: Fused | None = None,
        weights: Array | None = None,
    ) -> AttackResult:
        """Attacks a device batch.

        Args:
            config: The attack.
            batch: The examples.
            budgets: The budget [N, C] of each example. An L2 budget limits the root mean square of
                the perturbation, so that it is comparable with an L-infinity one.
            model: The model to attack. Default: the evaluated model.
            weights: The weight of each label. Default: 1, or 0 if it is ignored.
        """
        epsilon = sharding.get_process_slice(budgets).astype(np.float32)[:, None, None]
        if config.norm == "l2":
            pixel_count = np.prod(batch.valid.shape[1:])
            value_count = np.count_nonzero(epsilon, -1, keepdims=True) * pixel_count
            epsilon *= np.sqrt(value_count, dtype=np.float32)
        step_size, steps = config.compute_schedule(epsilon)
        inputs = AttackInputs(
            **batch._asdict(),
            **sharding.shard_batch({"epsilon": epsilon, "step_size": step_size, "steps": steps}),
            weights=compute_label_weights(batch.labels) if weights is None else weights,
            task=self.task,
        )
        inputs = jax.device_put(inputs, sharding.get_batch_sharding())
        return run_attack(self.key, model or self.model, inputs, config.options, norm=config.norm)

    def compute_clean_logits(self, batch: Batch[Array]) -> Array:
        """Returns the logits of `batch` from a zero-step attack, to reuse the compiled program."""
        zero_budgets = np.zeros((self.batch_size, self.channel_count))
        return self.attack_batch(presets.NO_ATTACK, batch, zero_budgets).logits

    def remove_class(
        self, removed_class: int, batch: Batch[Array], budgets: np.ndarray
    ) -> tuple[Array, AttackResult]:
        """Returns the clean logits of `batch`, and the attack's result for `budgets` [N, C]."""
        clean_logits = self.compute_clean_logits(batch)
        targets, weights = class_removal.compute_targets(
            clean_logits, batch.valid, removed_class, class_removal.DEFAULT_REMOVAL_WEIGHT
        )
        config = class_removal.create_attack_config(self._class_removal_steps)
        result = self.attack_batch(config, batch._replace(labels=targets), budgets, weights=weights)
        return clean_logits, result

    def _count_worst_case(self, budgets: np.ndarray) -> np.ndarray:
        """Returns class counts [T, N, 3, K] of each example's strongest attack of the ensemble."""
        # For classification, APGD runs only on the examples that all earlier attacks left correct.
        deferred_names = () if self.task.is_segmentation else ("apgd", "apgd_margin")
        candidates = [
            self.count_outcomes(name, budgets)
            for name in self._ensemble_names
            if name not in deferred_names
        ]
        candidates.append(self._repeat_clean_counts(budgets))
        for name in deferred_names:
            attack = functools.partial(self.attack_batch, self.attack_configs[name])
            pending = _has_correct_prediction(np.stack(candidates)).all(0)
            candidates.append(self._count_pending(attack, budgets, pending))
        return select_lowest_accuracy(np.stack(candidates))

    def _count_pending(
        self,
        attack: Callable[[Batch[Array], np.ndarray], AttackResult],
        budgets: np.ndarray,
        pending: np.ndarray | bool = True,
    ) -> np.ndarray:
        """Returns class counts [T, N, 3, K]. Attacks only `pending` pairs with a nonzero budget.

        The other pairs keep their clean counts.
        """
        counts = self._repeat_clean_counts(budgets)
        has_budget = np.any(budgets, 1, keepdims=True)
        for entry in self.iterate_batches(np.broadcast_to(pending & has_budget, counts.shape[:2])):
            logits = attack(entry.batch, budgets[entry.budget_indices]).logits
            entry.store_results(counts, self._count_batch(logits, entry.batch))
        return counts

    def _count_batch(self, logits: Array, batch: Batch[Array]) -> np.ndarray:
        return count_batch_outcomes(logits, batch.labels, self.task)

    def _repeat_clean_counts(self, budgets: np.ndarray) -> np.ndarray:
        return np.repeat(self.clean_counts[None], len(budgets), 0)

    def _cache_counts(self, name: str, budgets: np.ndarray, counts: np.ndarray) -> None:
        for budget, budget_counts in zip(budgets, counts, strict=True):
            self._counts_cache[name, budget.tobytes()] = budget_counts


def _has_correct_prediction(class_counts: np.ndarray) -> np.ndarray:
    return np.asarray(class_counts[..., metrics.TRUE_POSITIVE, :].any(-1))
