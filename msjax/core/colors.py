"""The default class colors of maps and figures."""

import colorsys

# Light gray for the first class, which is often the background, then Okabe and Ito's palette.
_PALETTE = ("#dddddd", "#009e73", "#d55e00", "#0072b2", "#f0e442", "#cc79a7", "#56b4e9", "#e69f00")


def get_class_colors(class_count: int) -> tuple[str, ...]:
    """Returns `#rrggbb` for each class. The first eight are color-blind safe."""
    generated = map(_generate_color, range(class_count))
    return (*_PALETTE, *generated)[:class_count]


def _generate_color(index: int) -> str:
    """Returns a color whose hue advances by the golden angle with `index`."""
    # 0.382 is the golden angle in turns. Three brightness levels separate similar hues.
    rgb = colorsys.hsv_to_rgb(index * 0.382 % 1, 0.75, 0.35 + 0.2 * (index % 3))
    return "#" + bytes(round(255 * component) for component in rgb).hex()
