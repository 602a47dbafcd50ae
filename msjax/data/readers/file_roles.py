"""Distinguishes the band files of a scene from labels and other rasters in its directory."""

import math
import re
from collections.abc import Sequence

import numpy as np

from msjax.data.raster import io
from msjax.data.raster.descriptions import parse_description, parse_descriptions
from msjax.data.raster.metadata import ChannelRole
from msjax.data.raster.raster_file import RasterFile

_MAX_CATEGORICAL_VALUE_COUNT = 32  # A raster with more distinct values is not a label raster.
_MAX_SAMPLED_FILES = 8  # Per band directory.
# Names of derived layers: elevation models, terrain attributes and indices such as NDVI.
_DERIVED_NAME_PATTERN = re.compile(
    r"(?<![a-z])(d[est]m|elevation|slope|aspect|nd[a-z]{2})(?![a-z])", re.IGNORECASE
)


def assign_roles(
    sources: Sequence[Sequence[RasterFile]], names: Sequence[str]
) -> list[ChannelRole]:
    """Classifies each source as an image band, a categorical raster or an unidentified raster.

    Args:
        sources: The files of each source: one band file, or the files of one band directory.
        names: The name of each source.
    """
    descriptions = parse_descriptions(names)
    is_imagery = [
        description.is_imagery or _has_imagery_metadata(files[0])
        for description, files in zip(descriptions, sources, strict=True)
    ]
    # A name with more words than the others, such as green_areas next to B2 and B3, may contain a
    # band name by coincidence.
    word_counts = [len(re.findall(r"[^\W\d_]{2,}", name)) for name in names]
    has_extra_words = [
        word_count > max(min(word_counts), 1) and len(files[0].metadata.bands) == 1
        for word_count, files in zip(word_counts, sources, strict=True)
    ]
    if all(is_imagery) and not any(has_extra_words):
        return [ChannelRole.BAND] * len(names)

    is_numbered = [
        bool(description.number or name.isdecimal())
        for description, name in zip(descriptions, names, strict=True)
    ]
    has_identified_source = any(is_imagery) or any(is_numbered)
    value_counts = [_count_distinct_values(files) for files in sources]
    dtypes = [files[0].metadata.bands[0].dtype for files in sources]
    roles = []
    for index, (name, value_count) in enumerate(zip(names, value_counts, strict=True)):
        # Few in absolute terms, and compared with the other sources.
        has_few_values = value_count <= _MAX_CATEGORICAL_VALUE_COUNT and (
            4 * value_count < max(value_counts)
        )
        has_outlier_dtype = len(dtypes) > 2 and dtypes.count(dtypes[index]) == 1
        if has_few_values and (has_extra_words[index] or not is_imagery[index]):
            roles.append(ChannelRole.CATEGORICAL)
        elif is_imagery[index]:
            roles.append(ChannelRole.BAND)
        elif has_outlier_dtype:
            roles.append(ChannelRole.UNIDENTIFIED)
        elif is_numbered[index] or not (
            has_identified_source or _DERIVED_NAME_PATTERN.search(name)
        ):
            roles.append(ChannelRole.BAND)
        else:
            roles.append(ChannelRole.UNIDENTIFIED)
    return roles


def is_categorical(file: RasterFile) -> bool:
    """Returns whether the first band of `file` has few distinct values, as labels do."""
    return 1 < _count_distinct_values([file]) <= _MAX_CATEGORICAL_VALUE_COUNT


def _has_imagery_metadata(file: RasterFile) -> bool:
    """Returns whether `file` has several bands, a wavelength, or a band name in its metadata."""
    band, *other_bands = file.metadata.bands
    if other_bands or band.tags.wavelength:
        return True
    return any(parse_description(text).is_imagery for text in (band.description, *band.tags.names))


def _count_distinct_values(files: Sequence[RasterFile]) -> int:
    """Returns the maximum number of distinct values in the first band of a sample of `files`."""
    step = math.ceil(len(files) / _MAX_SAMPLED_FILES)
    counts = []
    for file in files[::step]:
        with io.open_raster(file.path) as dataset:
            counts.append(len(np.unique(io.read_sample(dataset)[0])))
    return max(counts)
