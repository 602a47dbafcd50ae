"""The int32 label codes with a special meaning, and the text form of codes and colors.

A code is the integer that a label file stores for a pixel or feature. An RGB color is packed into
one code.
"""

import re

CODE_PATTERN = re.compile(r"-?\d{1,9}")

# The code of a pixel outside the extent of the labels, or at which the image is nodata.
OUTSIDE_EXTENT_CODE = -(2**31)
# The code of a color is this offset plus its 24 RGB bits. A gray's code is its level, 0-255.
COLOR_CODE_OFFSET = 2**30
# Replaces a declared nodata value that is not a valid code, such as NaN.
NAN_NODATA_CODE = -(2**15)

_GRAY_MULTIPLIER = 0x010101  # Converts a gray level to its 24 RGB bits.


def format_color(code: int) -> str:
    """Returns the `#rrggbb` of a color code or of a gray level."""
    rgb_bits = code - COLOR_CODE_OFFSET if code >= COLOR_CODE_OFFSET else code * _GRAY_MULTIPLIER
    return f"#{rgb_bits:06x}"


def format_code(code: int) -> str:
    """Returns a code in the syntax of the config: a number, or `#rrggbb`."""
    return format_color(code) if code >= COLOR_CODE_OFFSET else str(code)


def parse_color(text: str) -> int:
    """Returns the code of the color `#rrggbb`."""
    rgb_bits = int(text[1:], 16)
    is_gray = rgb_bits % _GRAY_MULTIPLIER == 0
    return rgb_bits % 256 if is_gray else COLOR_CODE_OFFSET + rgb_bits
