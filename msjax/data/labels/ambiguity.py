"""Rejects label rasters (masks) for which the default rules might drop a class or invent one.

A code is the integer value of a mask pixel. For example, 255 is ignored by default, but in a mask
with the codes 0, 254 and 255 it is probably the foreground, and 254 an artifact. Black is the code
0, and white is 255 or 65535. A code is "thin" if it forms only lines and isolated pixels.
"""

import bisect
import collections
import functools
import itertools
import math
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from msjax.core.errors import UserError
from msjax.data.labels.label_codes import COLOR_CODE_OFFSET, OUTSIDE_EXTENT_CODE, format_code
from msjax.data.labels.raster_labels import RasterLabels

type CodesByMask = Mapping[RasterLabels, Collection[int]]  # The codes that occur in each mask.

_MAX_LISTED_VALUES = 8  # In an error message.
# Codes may be artifacts if their pixel count is below this fraction of that of the main codes.
_MAX_ARTIFACT_FRACTION = 0.01
_MAX_THIN_ARTIFACT_FRACTION = 0.1  # The same limit, for thin codes in a binary mask.
_MAX_THIN_INTERIOR_FRACTION = 0.02  # Thin codes have at most this fraction of interior pixels.
_MIN_GRAY_LEVEL_GAP = 30  # 8-bit codes this far apart are gray levels, rather than class indices.
_MIXED_ENCODING_SIGNIFICANCE = 0.2  # The p-value threshold of `_has_mixed_encodings`.
_MIN_BLENDED_CODE_COUNT = 3  # This many rare, thin codes indicate anti-aliased edges.
_MIN_CLASS_PIXEL_COUNT = 10_000  # Regions with this many pixels in total are never artifacts.


class _Histogram(NamedTuple):
    """Pixel counts by code.

    Attributes:
        pixel_counts: The number of pixels with each code.
        interior_counts: The number of those pixels whose eight neighbors have the same code.
    """

    pixel_counts: collections.Counter[int]
    interior_counts: collections.Counter[int]

    def count_pixels(self, codes: Iterable[int]) -> int:
        return sum(self.pixel_counts[code] for code in codes)

    def is_thin(self, codes: Collection[int]) -> bool:
        """Returns whether `codes` form only lines and isolated pixels, rather than regions."""
        interior_count = sum(self.interior_counts[code] for code in codes)
        return interior_count <= _MAX_THIN_INTERIOR_FRACTION * self.count_pixels(codes)


# Tiling builds the class map once for each candidate tile size, from the same masks.
_HISTOGRAM_CACHE: weakref.WeakKeyDictionary[RasterLabels, _Histogram] = weakref.WeakKeyDictionary()


def check_binary_masks(masks: CodesByMask, white_code: int, other_codes: set[int]) -> None:
    """Rejects masks in which `white_code` may be a class, although the default is to ignore it.

    Args:
        masks: The codes that occur in each mask.
        white_code: 255 or 65535, whichever occurs in the masks.
        other_codes: The nonzero codes that the default rules treat as classes.

    Raises:
        UserError: If the codes may be gray levels, or a binary mask with artifacts.
    """
    has_black = any(0 in codes for codes in masks.values())
    is_declared_nodata = all(
        mask.metadata.unlabeled_code == white_code
        for mask, codes in masks.items()
        if white_code in codes
    )
    levels = sorted(other_codes | {0} if has_black else other_codes)
    is_grayscale = _is_grayscale(levels, white_code)
    is_ambiguous = not is_declared_nodata and (
        is_grayscale or _has_mixed_encodings(masks, white_code, other_codes)
    )
    is_rejected = is_ambiguous or (
        has_black and _are_artifacts(masks, white_code, other_codes, is_grayscale=is_grayscale)
    )
    if not is_rejected:
        return
    nodata_codes = {
        code
        for mask, codes in masks.items()
        for code in codes
        if code == mask.metadata.unlabeled_code
    }
    binary_codes = {0, white_code}
    raise _make_ambiguity_error(
        masks,
        suspect_codes=other_codes,
        main_codes=binary_codes,
        advice=f"{white_code} may be a class or the ignore code. If the masks are binary, set "
        f"data.classes=0=background,{white_code}=foreground and "
        f"data.ignore={_format_ranges(other_codes, binary_codes)}, or threshold them. If "
        f"{white_code} marks unlabeled pixels, set "
        f"data.ignore={_format_ranges({white_code, *nodata_codes}, ())}. If every value is a "
        "class, list them all in data.classes.",
    )


def check_blended_edges(masks: CodesByMask, class_codes: set[int], *, is_color: bool) -> None:
    """Rejects masks in which anti-aliasing or compression has blended colors or gray levels."""
    may_be_gray_levels = max(class_codes) - min(class_codes) >= _MIN_GRAY_LEVEL_GAP
    # Blending needs two classes, and produces at least a third code.
    if len(class_codes) < 3 or not (is_color or may_be_gray_levels):
        return
    histogram = _compute_histogram(masks, class_codes)
    region_codes = {code for code in class_codes if histogram.interior_counts[code]}
    if len(region_codes) < 2:
        return
    thin_codes = class_codes - region_codes
    if not is_color:
        if np.diff(sorted(region_codes)).min() < _MIN_GRAY_LEVEL_GAP:
            return
        thin_codes = {code for code in thin_codes if min(region_codes) < code < max(region_codes)}
    max_pixel_count = _MAX_ARTIFACT_FRACTION * histogram.count_pixels(region_codes)
    rare_codes = [code for code in thin_codes if histogram.pixel_counts[code] < max_pixel_count]
    # In a black and white mask, a single other value is sufficient evidence.
    min_rare_count = 1 if region_codes == {0, 255} else _MIN_BLENDED_CODE_COUNT
    if len(rare_codes) >= min_rare_count:
        raise _make_ambiguity_error(
            masks,
            suspect_codes=thin_codes,
            main_codes=region_codes,
            advice="The rare values form no regions, so they may be blended edges. Export the "
            "masks without anti-aliasing, or set "
            f"data.ignore={_format_ranges(thin_codes, region_codes)}. If they are classes, list "
            "every class in data.classes.",
        )


def check_negative_codes(masks: CodesByMask, class_codes: set[int]) -> None:
    """Rejects masks with the class -2, in which -1 (ignored by default) may be a class too."""
    if -2 in class_codes:
        raise _make_ambiguity_error(
            masks,
            suspect_codes={-2},
            main_codes={-1},
            advice="-1 may be a class or the ignore code. List the classes in data.classes, or "
            "the ignored codes in data.ignore.",
        )


def check_declared_nodata(masks: CodesByMask, nodata: int) -> None:
    """Rejects masks that contain `nodata` as a class, while others declare it as nodata."""
    declaring_mask = next(mask for mask in masks if mask.metadata.unlabeled_code == nodata)
    for mask, codes in masks.items():
        if nodata in codes and mask.metadata.unlabeled_code != nodata:
            raise UserError(
                f"{declaring_mask.path} declares {nodata} as nodata, but {mask.path} contains it "
                f"without declaring it. Set data.ignore={nodata}, or list it in data.classes.",
                key="data.classes",
                path=declaring_mask.path,
            )


def _is_grayscale(codes: Sequence[int], white_code: int) -> bool:
    """Returns whether sorted `codes` are spaced like gray levels, rather than class indices."""
    gaps = np.diff(codes if len(codes) > 1 else [0, *codes])
    is_widely_spaced = codes[0] == 0 and gaps.min() >= _MIN_GRAY_LEVEL_GAP * (white_code // 255)
    # White is within two steps of the last code, so it may be the next level of the sequence.
    is_near_white = white_code - codes[-1] <= 2 * gaps.max()
    return bool(is_widely_spaced or is_near_white)


def _has_mixed_encodings(masks: CodesByMask, white_code: int, other_codes: set[int]) -> bool:
    """Returns whether some masks encode the foreground as `white_code`, and others as another code.

    That is assumed if no mask contains both codes, and that would be unlikely if the codes occurred
    independently (Fisher's exact test).
    """
    white_masks = {mask for mask, codes in masks.items() if white_code in codes and 0 in codes}
    other_masks = {mask for mask, codes in masks.items() if other_codes.intersection(codes)}
    if len(other_codes) > 1 or len(white_masks) < 2:
        return False
    if any(white_code in masks[mask] for mask in other_masks):
        return False
    disjoint_subset_count = math.comb(len(masks) - len(white_masks), len(other_masks))
    p_value = disjoint_subset_count / math.comb(len(masks), len(other_masks))
    return p_value < _MIXED_ENCODING_SIGNIFICANCE


def _are_artifacts(
    masks: CodesByMask, white_code: int, other_codes: set[int], *, is_grayscale: bool
) -> bool:
    """Returns whether `other_codes` are rare or thin enough to be artifacts of a binary mask."""
    histogram = _compute_histogram(masks, other_codes)
    minority_count = min(histogram.pixel_counts[0], histogram.pixel_counts[white_code])
    other_count = histogram.count_pixels(other_codes)
    if not histogram.is_thin(other_codes):
        return other_count < min(_MAX_ARTIFACT_FRACTION * minority_count, _MIN_CLASS_PIXEL_COUNT)
    # Thin gray levels are blended edges, unless 0 is thin too, as in masks of labeled points.
    if is_grayscale and not histogram.is_thin({0}):
        return True
    return other_count < _MAX_THIN_ARTIFACT_FRACTION * minority_count


def _compute_histogram(
    masks: Iterable[RasterLabels], candidate_codes: Collection[int] = ()
) -> _Histogram:
    """Sums the masks' histograms, but stops once all `candidate_codes` clearly form regions."""
    total = _Histogram(collections.Counter(), collections.Counter())
    for mask in masks:
        if mask not in _HISTOGRAM_CACHE:
            _HISTOGRAM_CACHE[mask] = _read_histogram(mask)
        total.pixel_counts.update(_HISTOGRAM_CACHE[mask].pixel_counts)
        total.interior_counts.update(_HISTOGRAM_CACHE[mask].interior_counts)
        if (
            candidate_codes
            and all(total.interior_counts[code] for code in candidate_codes)
            and total.count_pixels(candidate_codes) >= _MIN_CLASS_PIXEL_COUNT
            and not total.is_thin(candidate_codes)
        ):
            break
    return total


def _read_histogram(mask: RasterLabels) -> _Histogram:
    histogram = _Histogram(collections.Counter(), collections.Counter())
    for strip in mask.read_strips():
        histogram.pixel_counts.update(_count_codes(strip))
        histogram.interior_counts.update(_count_codes(_get_interior_codes(strip)))
    return histogram


def _count_codes(codes: np.ndarray) -> dict[int, int]:
    values, counts = np.unique_counts(codes)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _get_interior_codes(codes: np.ndarray) -> np.ndarray:
    """Returns the codes [N] of the pixels whose eight neighbors have the same code."""
    center = codes[1:-1, 1:-1]
    row_mask = (codes[:, :-2] == codes[:, 1:-1]) & (codes[:, 1:-1] == codes[:, 2:])
    column_mask = (codes[:-2, 1:-1] == center) & (center == codes[2:, 1:-1])
    return center[row_mask[:-2] & row_mask[1:-1] & row_mask[2:] & column_mask]


def _make_ambiguity_error(
    masks: CodesByMask, *, suspect_codes: set[int], main_codes: set[int], advice: str
) -> UserError:
    """Returns an error with the pixel counts of all masks, followed by `advice`.

    The error names the first mask that contains one of `suspect_codes`. It lists the counts of
    `main_codes` and of the most frequent other codes.
    """
    path = next(mask.path for mask, codes in masks.items() if suspect_codes.intersection(codes))
    histogram = _compute_histogram(masks)
    counts = histogram.pixel_counts
    del counts[OUTSIDE_EXTENT_CODE]
    ranked_codes = sorted(counts, key=lambda code: (code not in main_codes, -counts[code], code))
    listed_count = len(main_codes) + _MAX_LISTED_VALUES
    listed_codes, omitted_codes = sorted(ranked_codes[:listed_count]), ranked_codes[listed_count:]
    entries = [f"{format_code(code)} ({counts[code]:,} pixels)" for code in listed_codes]
    if omitted_codes:
        omitted_count = histogram.count_pixels(omitted_codes)
        entries.append(f"{len(omitted_codes)} others ({omitted_count:,} pixels)")
    return UserError(
        f"{path}: the masks contain the values {', '.join(entries)}. {advice}",
        key="data.classes",
        path=path,
    )


def _format_ranges(codes: Collection[int], class_codes: Collection[int]) -> str:
    """Formats `codes` for `data.ignore`. A long list becomes ranges that avoid `class_codes`."""
    levels = sorted(code for code in codes if code < COLOR_CODE_OFFSET)
    colors = [format_code(code) for code in sorted(codes) if code >= COLOR_CODE_OFFSET]
    if len(levels) <= _MAX_LISTED_VALUES:
        return ",".join([*map(str, levels), *colors])
    find_interval = functools.partial(bisect.bisect, sorted(class_codes))
    groups = [list(group) for _, group in itertools.groupby(levels, find_interval)]
    return ",".join([*(f"{group[0]}..{group[-1]}" for group in groups), *colors])
