"""The built-in corruptions, by name and by family."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from jax import Array

from msjax.core.bands import Band
from msjax.corruptions import atmospheric, blur, digital, noise, sensor, weather
from msjax.corruptions.context import CorruptionContext, get_optical_wavelength

# A corruption function: (key, image [H, W, C], context) -> the corrupted image, not clipped.
type Kernel = Callable[[Array, Array, CorruptionContext], Array]
# (key, (H, W), context) -> the source row and column [2, H, W] of each output pixel.
type CoordinateSampler = Callable[[Array, tuple[int, ...], CorruptionContext], Array]


class Warp(NamedTuple):
    """A geometric corruption, which moves labels as well as pixels.

    Attributes:
        default: Its definition in the imagecorruptions package.
        original: Its definition in ImageNet-C.
    """

    default: CoordinateSampler
    original: CoordinateSampler


SEVERITIES = (1, 2, 3, 4, 5)

# The names are public and stored in results. A study also derives each corruption's random key from
# its name, so renaming one changes results.
_CORRUPTIONS_BY_FAMILY: dict[str, dict[str, Kernel | Warp]] = {
    "noise": {
        "gaussian_noise": noise.apply_gaussian_noise,
        "shot_noise": noise.apply_shot_noise,
        "impulse_noise": noise.apply_impulse_noise,
        "speckle_noise": noise.apply_speckle_noise,
    },
    "blur": {
        "defocus_blur": blur.apply_defocus_blur,
        "glass_blur": blur.apply_glass_blur,
        "motion_blur": blur.apply_motion_blur,
        "zoom_blur": blur.apply_zoom_blur,
        "gaussian_blur": blur.apply_gaussian_blur,
    },
    "weather": {
        "snow": weather.apply_snow,
        "frost": weather.apply_frost,
        "fog": weather.apply_fog,
        "brightness": weather.apply_brightness,
        "spatter": weather.apply_spatter,
    },
    "digital": {
        "contrast": digital.apply_contrast,
        "pixelate": digital.apply_pixelate,
        "jpeg_compression": digital.apply_jpeg_compression,
        "saturate": digital.apply_saturate,
        "elastic_transform": Warp(
            default=digital.sample_elastic_coordinates,
            original=digital.sample_original_elastic_coordinates,
        ),
    },
    "physical": {  # The corruptions that depend on each band's wavelength.
        "haze": atmospheric.apply_haze,
        "snow_cover": atmospheric.apply_snow_cover,
        "cloud": atmospheric.apply_cloud,
    },
    "sensor": {
        "striping": sensor.apply_striping,
        "dropped_lines": sensor.apply_dropped_lines,
        "dead_band": sensor.apply_dead_band,
        "saturated_band": sensor.apply_saturated_band,
        "gain_drift": sensor.apply_gain_drift,
        "offset_drift": sensor.apply_offset_drift,
        "misregistration": sensor.apply_misregistration,
    },
}
_CORRUPTIONS_BY_NAME = {
    name: corruption
    for members in _CORRUPTIONS_BY_FAMILY.values()
    for name, corruption in members.items()
}

CORRUPTIONS = tuple(_CORRUPTIONS_BY_NAME)
KERNELS = {name: entry for name, entry in _CORRUPTIONS_BY_NAME.items() if callable(entry)}
WARPS = {name: entry for name, entry in _CORRUPTIONS_BY_NAME.items() if isinstance(entry, Warp)}
FAMILIES = {family: tuple(members) for family, members in _CORRUPTIONS_BY_FAMILY.items()}
CORRUPTION_SETS = {
    **FAMILIES,
    "imagenet_c": FAMILIES["noise"] + FAMILIES["blur"] + FAMILIES["weather"] + FAMILIES["digital"],
    "all": CORRUPTIONS,
}


def is_applicable(name: str, bands: Iterable[Band]) -> bool:
    """Returns False if the corruption `name` needs an optical wavelength and no band has one."""
    return name not in FAMILIES["physical"] or any(map(get_optical_wavelength, bands))


def expand_corruption_names(names: Iterable[str]) -> tuple[str, ...]:
    """Replaces each family or set in `names` with its members, and removes duplicates."""
    members = (member for name in names for member in CORRUPTION_SETS.get(name, (name,)))
    return tuple(dict.fromkeys(members))
