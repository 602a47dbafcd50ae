"""Validates the model, band and class arguments of the public analyses."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.perturbation import Channels, get_channel_mask
from msjax.core.predictor import PredictFunction

# Class indices, class names, or a boolean mask.
type Classes = Collection[int | str] | int | str | np.ndarray


def list_seed_models(predict: PredictFunction | Sequence[PredictFunction]) -> list[PredictFunction]:
    """Returns the model of each training seed, given one model or a list of them.

    Raises:
        UserError: If `predict` is an empty list.
    """
    if callable(predict) or not isinstance(predict, list | tuple):
        return [predict]  # type: ignore[list-item]  # factorize_predictor rejects a non-callable.
    if not predict:
        raise UserError(
            "`predict` must be a model, or one model per training seed; got an empty list.",
            key="predict",
        )
    return list(predict)


def get_group_masks[GroupKey](
    predict: PredictFunction, groups: Mapping[GroupKey, Channels], channel_count: int
) -> dict[GroupKey, np.ndarray]:
    """Returns the bool mask [C] of each band group. Band names refer to `predict.bands`.

    Raises:
        UserError: If `groups` is not a mapping, or a group contains an invalid index or name.
    """
    if not isinstance(groups, Mapping):
        raise make_groups_error(groups)
    bands = getattr(predict, "bands", ())
    return {
        name: get_channel_mask(channels, channel_count, f"groups[{name!r}]", bands=bands)
        for name, channels in groups.items()
    }


def make_groups_error(groups: object) -> UserError:
    """Returns the error for a `groups` argument that does not define any band groups."""
    return UserError(
        f"`groups` must map names to channels, such as {{'nir': (3,)}}; got {groups!r}.",
        key="groups",
    )


def get_excluded_classes(predict: PredictFunction, unscored: Classes | None) -> tuple[int, ...]:
    """Returns the indices of the classes that the argument `unscored` excludes from mean IoU.

    Args:
        predict: The model, whose `classes` resolve names.
        unscored: Indices, names or a boolean mask. Default: `predict.unscored`, if defined.

    Raises:
        UserError: If an entry is neither an integer nor one of `predict.classes`.
    """
    if unscored is None:
        return tuple(getattr(predict, "unscored", ()))
    if not isinstance(unscored, set | frozenset) and np.asarray(unscored).dtype == bool:
        return tuple(np.flatnonzero(np.asarray(unscored)).tolist())
    entries: Any = [unscored] if np.isscalar(unscored) else unscored
    return tuple(sorted({get_class_index(predict, entry, "unscored") for entry in entries}))


def get_class_index(predict: PredictFunction, index_or_name: int | str, key: str) -> int:
    """Returns the index of a class that the argument `key` specifies by index or by name.

    Raises:
        UserError: If `index_or_name` is neither an integer nor one of `predict.classes`.
    """
    if not isinstance(index_or_name, str):
        try:
            return operator.index(index_or_name)
        except TypeError:
            raise UserError(
                f"`{key}` must specify classes by index or by name; got {index_or_name!r}.", key=key
            ) from None
    classes = list(getattr(predict, "classes", ()))
    if not classes:
        raise UserError(
            f"`{key}` contains the class name {index_or_name!r}, but `predict` has no attribute "
            "`classes`. Pass the class index.",
            key=key,
        )
    if index_or_name not in classes:
        raise make_unknown_name_error(f"`{key}`", "class", index_or_name, classes)
    return classes.index(index_or_name)


def check_class_indices(indices: Sequence[int], class_count: int, key: str) -> None:
    """Raises `UserError` for the argument `key` unless `indices` are in [0, `class_count`)."""
    if not all(0 <= index < class_count for index in indices):
        raise UserError(
            f"`{key}` must contain class indices from 0 to {class_count - 1}; got {list(indices)}.",
            key=key,
        )


def check_excluded_classes(excluded_classes: Sequence[int], class_count: int) -> None:
    """Raises `UserError` unless `excluded_classes` are valid and leave a class to score."""
    check_class_indices(excluded_classes, class_count, "unscored")
    if len(set(excluded_classes)) == class_count:
        raise UserError(
            f"`unscored={list(excluded_classes)}` excludes all {class_count} classes. Leave at "
            "least one class to score.",
            key="unscored",
        )
