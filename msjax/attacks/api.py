"""The public white-box attacks on selected bands. docs/attacks.md describes them.

The budget `epsilon` is the maximum size of a perturbation, in the units of the scaled images.
"""

import jax
import numpy as np
from jax import Array

from msjax.attacks import class_removal, presets
from msjax.attacks.losses import LOSSES
from msjax.attacks.norm_ball import NORMS, Norm
from msjax.attacks.optimizer import select_per_example
from msjax.attacks.problem import AttackProblem, Budget, broadcast_budget, check_positive_integer
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.perturbation import Channels
from msjax.core.predictor import PredictFunction
from msjax.core.validation import check_images
from msjax.runtime.tracing import call_jitted, factorize_predictor


def fgsm(
    predict: PredictFunction,
    images: Array,
    labels: Array,
    *,
    epsilon: Budget,
    least_likely: bool = False,
    iterative: bool = False,
    bands: Channels | None = None,
    valid: Array | None = None,
) -> Array:
    """Runs the fast gradient sign method (Goodfellow et al. 2015).

    Args:
        predict: A pure function from images to logits.
        images: [N, H, W, C], nominally in [0, 1].
        labels: [N] or [N, H, W]. Label -1 is not attacked.
        epsilon: The L-infinity budget: a scalar, or one for each channel.
        least_likely: Whether to target the class with the lowest clean logit.
        iterative: Whether to take steps of 1 / 255 instead of one step. A budget of e / 255 takes
            min(e + 4, 1.25 * e) steps, rounded up (Kurakin et al. 2017).
        bands: The channels to attack, as in `pgd`.
        valid: The mask of pixels that are not nodata, as in `pgd`.

    Returns:
        The adversarial images. A value x stays within [min(0, x), max(1, x)].

    Raises:
        UserError: If an argument has the wrong shape or range, or names an unknown band.
    """
    problem = AttackProblem.from_arguments(
        predict, images, labels, epsilon=epsilon, bands=bands, valid=valid
    )
    config = presets.create_fgsm_config(least_likely=least_likely, iterative=iterative)
    return problem.run_config(config.with_options(needs_logits=False)).images.reshape(images.shape)


def pgd(
    key: Array,
    predict: PredictFunction,
    images: Array,
    labels: Array,
    *,
    epsilon: Budget,
    steps: int = presets.DEFAULT_PGD_STEPS,
    step_size: Budget | None = None,
    norm: Norm = "linf",
    loss: str = "cross_entropy",
    targeted: bool = False,
    adaptive: bool = False,
    random_start: bool = True,
    restarts: int = 1,
    keep_worst: bool = True,
    bands: Channels | None = None,
    valid: Array | None = None,
    ids: Array | None = None,
) -> Array:
    """Runs projected gradient descent (Madry et al. 2018).

    Args:
        key: Seeds the random starts.
        predict: A pure function from images to logits.
        images: [N, H, W, C], nominally in [0, 1].
        labels: [N] or [N, H, W]. Label -1 is not attacked.
        epsilon: The budget: a scalar, or one for each channel. `model.budget` computes it from an
            amount in the units of the raster files.
        steps: The number of gradient steps.
        step_size: One step size, or one for each channel. Default: 2.5 * epsilon / steps, or
            initially 2 * epsilon if `adaptive`.
        norm: `linf` limits the change of each value, and `l2` the L2 norm of an image's change.
        loss: `cross_entropy`, `margin`, or `focused`, which is the cross-entropy of only the
            pixels on which the attack has not yet succeeded.
        targeted: Whether `labels` are the classes to move toward.
        adaptive: Whether to add momentum and halve the step size when progress stalls, as in APGD.
        random_start: Whether to start from uniform noise within the budget.
        restarts: The number of independent runs, of which each image keeps the strongest.
        keep_worst: Whether to return the iterate that is worst for the model, instead of the last.
        bands: The channels to attack: indices, a boolean mask, or names if `predict` has `.bands`.
            Default: all.
        valid: bool [N, H, W], False where a pixel is nodata and must not change.
        ids: An integer for each image, which makes its random start independent of its batch.
            Default: its index.

    Returns:
        The adversarial images. A value x stays within [min(0, x), max(1, x)].

    Raises:
        UserError: If an argument has the wrong shape or range, or is an unknown name.
    """
    check_positive_integer(steps, "steps")
    check_positive_integer(restarts, "restarts")
    if loss not in LOSSES:
        raise make_unknown_name_error("`loss`", "loss", loss, LOSSES)
    if norm not in NORMS:
        raise make_unknown_name_error("`norm`", "norm", norm, NORMS)
    problem = AttackProblem.from_arguments(
        predict, images, labels, epsilon=epsilon, bands=bands, valid=valid, ids=ids
    )
    config = presets.create_pgd_config(steps, adaptive=adaptive, loss=loss)._replace(norm=norm)
    config = config.with_options(
        targeted=targeted,
        random_start=random_start,
        restarts=restarts,
        keeps_worst=keep_worst,
        needs_logits=restarts > 1,
    )
    step_sizes = None
    if step_size is not None:
        step_sizes = broadcast_budget(step_size, images.shape[-1], "step_size")
    return problem.run_config(config, key, step_size=step_sizes).images.reshape(images.shape)


def worst_case(
    key: Array,
    predict: PredictFunction,
    images: Array,
    labels: Array,
    *,
    epsilon: Budget,
    steps: int | None = None,
    bands: Channels | None = None,
    valid: Array | None = None,
    ids: Array | None = None,
) -> Array:
    """Runs FGSM, 10-step PGD and two APGD attacks, and keeps each image's strongest result.

    To score a dataset, `attack_scores` is faster.

    Args:
        key: Seeds the random starts.
        predict: A pure function from images to logits.
        images: [N, H, W, C], nominally in [0, 1].
        labels: [N] or [N, H, W]. Label -1 is not attacked.
        epsilon: The L-infinity budget: a scalar, or one for each channel.
        steps: The number of steps of each APGD attack. Default: 50, or 20 for segmentation.
        bands: The channels to attack, as in `pgd`.
        valid: The mask of pixels that are not nodata, as in `pgd`.
        ids: The integer that seeds each image's random start, as in `pgd`.

    Returns:
        For each image, the first result with the fewest correct predictions. That is the clean
        image if no attack causes an additional error.

    Raises:
        UserError: If an argument has the wrong shape or range, or names an unknown band.
    """
    if steps is not None:
        check_positive_integer(steps, "steps")
    problem = AttackProblem.from_arguments(
        predict, images, labels, epsilon=epsilon, bands=bands, valid=valid, ids=ids
    )
    worst = problem.run_config(presets.NO_ATTACK, key)
    for config in presets.create_worst_case_configs(problem.task, apgd_steps=steps).values():
        result = problem.run_config(
            config.with_options(stops_early=True), key, example_mask=worst.remaining_weight > 0
        )
        worst = select_per_example(result.remaining_weight < worst.remaining_weight, result, worst)
    return worst.images.reshape(images.shape)


def hide_class(
    predict: PredictFunction,
    images: Array,
    hidden: int,
    *,
    epsilon: Budget,
    steps: int = class_removal.DEFAULT_STEPS,
    weight: float = class_removal.DEFAULT_REMOVAL_WEIGHT,
    bands: Channels | None = None,
    valid: Array | None = None,
) -> Array:
    """Perturbs images to remove a class from their segmentation, and to preserve the rest.

    This is the dynamic-target attack of Metzen et al. (2017). `hiding_shares` measures its success.

    Args:
        predict: A pure function from images to logits [N, H, W, K].
        images: [N, H, W, C], nominally in [0, 1].
        hidden: The index of the class to remove.
        epsilon: The L-infinity budget: a scalar, or one for each channel.
        steps: The number of gradient steps.
        weight: The loss weight of that class's pixels, from 0 to 1. The other pixels have
            `1 - weight`.
        bands: The channels to attack, as in `pgd`.
        valid: The mask of pixels that are not nodata, as in `pgd`.

    Returns:
        The adversarial images. A value x stays within [min(0, x), max(1, x)].

    Raises:
        UserError: If `predict` is a classifier, or an argument has the wrong shape or range.
    """
    check_images(images, valid)
    check_positive_integer(steps, "steps")
    batch = images.reshape(-1, *images.shape[-3:])
    logits = call_jitted(factorize_predictor(predict, batch), batch)
    if logits.ndim != 4:
        raise UserError(
            "`predict` must be a segmentation model with logits [N, H, W, K] to remove a class; "
            f"got logits {list(logits.shape)}.",
            key="predict",
        )
    class_count = logits.shape[-1]
    if not isinstance(hidden, jax.core.Tracer) and hidden not in range(class_count):
        raise UserError(
            f"`hidden` must be a class index from 0 to {class_count - 1}; got {hidden}.",
            key="hidden",
        )
    mask_shape = batch.shape[:-1]
    valid_mask = np.ones(mask_shape, bool) if valid is None else valid.reshape(mask_shape)
    targets, weights = class_removal.compute_targets(
        logits, valid_mask.astype(bool), hidden, weight
    )
    problem = AttackProblem.from_arguments(
        predict, batch, targets, epsilon=epsilon, bands=bands, valid=valid_mask
    )
    result = problem.run_config(class_removal.create_attack_config(steps), weights=weights)
    return result.images.reshape(images.shape)
