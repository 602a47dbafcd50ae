"""Parses band ids, common names and wavelengths from band descriptions and file names.

A band id is a sensor's name for a band, such as B4. A common name is sensor-independent, such as
`red`.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from msjax.core.bands import COLOR_INITIALS, COMMON_NAMES

_NUMBER = r"\d*\.?\d+(?:e[+-]?\d+)?"
_WAVELENGTH = re.compile(
    rf"(?:({_NUMBER})\s*-\s*)?({_NUMBER})[\s_]*(nm(?![a-z])|nanomet|[uµμ]m(?![a-z])|micro)", re.I
)
# (?<![^\W_]) and (?![^\W_]) are word boundaries that treat an underscore as a separator.
_BAND_ID = re.compile(r"(?<![^\W_])b0*(\d+a?)(?![^\W_])", re.I)
_BAND_NUMBER = re.compile(r"(?<![^\W_])(?:band|layer|channel)[ _]*0*(\d+a?)(?![\d.]| ?nm)", re.I)
_POLARIZATION = re.compile(r"(?<![^\W_])(vv|vh|hh|hv)(?![^\W_])", re.I)
_SYNONYMS = {
    "nearinfrared": "nir",
    "nearir": "nir",
    "coastalblue": "coastal",
    "deepblue": "coastal",
    "ultrablue": "coastal",
    "narrownir": "nir08",
    "nirnarrow": "nir08",
    "panchromatic": "pan",
    "watervapor": "nir09",
    "watervapour": "nir09",
}
# Words that identify a quality layer, a preview or labels, even if the text also names a band.
_QUALITY_WORDS = re.compile(
    r"b?qa|qc|quality|msk|[a-z]*masks?|udm|scl|aot|wvp|tci|pvi|visual|previews?|thumb(nail)?s?|browse"
    r"|quicklooks?|labels?|gt|(ground)?truth|annotations?"
)
# Words that identify such a layer only if the text names no band: `red_cloud_free` is a band.
_NON_IMAGERY_WORDS = re.compile(
    r"clouds?|cld|cl[mp]|snw|snow|shadow|class(es|ification|ified)?|landcover|lulc|targets?|[sv][az]a"
    r"|azimuth|zenith|opacity|atran|cdist|drad|emis|emsd|trad|urad"
)


class ParsedDescription(NamedTuple):
    """The parts of a text that identify a band.

    Attributes:
        band_id: A band id without zero padding, such as B2 for `SR_B02`, or a radar polarization.
        number: The number in `Band 2`, which may be a band id or only the channel's number.
        common_name: A key of `COMMON_NAMES`, such as blue for `nbart_blue`.
        wavelength: The center wavelength in nanometers.
        is_quality: Whether the text names a quality layer, a preview or labels.
    """

    band_id: str | None = None
    number: str | None = None
    common_name: str | None = None
    wavelength: float | None = None
    is_quality: bool = False

    @property
    def is_imagery(self) -> bool:
        """Whether the text identifies a spectral or radar band."""
        identifier = self.band_id or self.common_name or self.wavelength
        return bool(identifier) and not self.is_quality


@functools.lru_cache(4096)
def parse_description(text: str | None) -> ParsedDescription:
    """Parses one description, without the context of other bands."""
    if not text:
        return ParsedDescription()
    band_id, number = _BAND_ID.search(text), _BAND_NUMBER.search(text)
    polarization = _POLARIZATION.search(text)
    description = ParsedDescription(
        band_id=f"B{band_id[1].upper()}" if band_id else polarization and polarization[1].upper(),
        number=number and number[1].upper(),
        common_name=_find_common_name(re.findall(r"[^\W\d_]+|\d+", text.casefold())),
        wavelength=parse_wavelength(text),
    )
    words = [word.rstrip("0123456789") for word in re.findall(r"[^\W_]+", text.casefold())]
    is_quality = any(map(_QUALITY_WORDS.fullmatch, words)) or (
        not description.is_imagery and any(map(_NON_IMAGERY_WORDS.fullmatch, words))
    )
    return ParsedDescription(is_quality=True) if is_quality else description


def parse_descriptions(texts: Sequence[str]) -> list[ParsedDescription]:
    """Parses all descriptions of one raster, including names that are ambiguous in isolation."""
    letters = {text.casefold() for text in texts if len(text) == 1}
    are_color_initials = len(letters) > 1 and letters <= COLOR_INITIALS.keys()
    overrides = dict(COLOR_INITIALS) if are_color_initials else {}
    # Digital Earth Australia numbers Sentinel-2's SWIR bands from cirrus, so swir2 is at 1.6 um.
    text_by_suffix = {re.sub(r"[\W_]", "", text.casefold())[-5:]: text.casefold() for text in texts}
    if text_by_suffix.keys() & {"swir1", "swir2", "swir3", "swir4"} == {"swir2", "swir3"}:
        overrides |= {text_by_suffix["swir2"]: "swir16", text_by_suffix["swir3"]: "swir22"}
    return [
        description._replace(common_name=overrides.get(text.casefold(), description.common_name))
        for text, description in zip(texts, map(parse_description, texts), strict=True)
    ]


def parse_wavelength(text: str) -> float | None:
    """Returns the wavelength in `text`, or the center of its range, in nanometers."""
    if not (match := _WAVELENGTH.search(text)):
        return None
    start, end = float(match[1] or 0), float(match[2])
    # A number before a hyphen is the start of a range only if the range is plausibly narrow.
    center = (start + end) / 2 if end / 2.5 < start < end else end
    nanometers_per_unit = 1 if match[3][0] in "nN" else 1000
    return center * nanometers_per_unit or None


def _find_common_name(words: list[str]) -> str | None:
    """Returns the common name in `words`, if there is exactly one.

    The longest phrase takes precedence, so `red edge 1` is rededge1 and not red.
    """
    names, start = set(), 0
    while start < len(words):
        for length in (3, 2, 1):
            phrase = "".join(words[start : start + length])
            if (name := _SYNONYMS.get(phrase, phrase)) in COMMON_NAMES:
                names.add(name)
                break
        start += length
    return names.pop() if len(names) == 1 else None
