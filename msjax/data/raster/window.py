"""Rectangular pixel windows.

rasterio's `Window` lists columns first and allows fractional pixels. This one indexes NumPy arrays
directly, and `io.to_rasterio_window` converts it where GDAL reads or writes.
"""

from typing import NamedTuple


class Window(NamedTuple):
    """A rectangle of pixels, in NumPy's axis order. It may extend beyond a raster's edges."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def from_bounds(cls, top: int, left: int, bottom: int, right: int) -> Window:
        """Returns the window with these edges. `bottom` and `right` are exclusive."""
        return cls(top, left, bottom - top, right - left)

    @property
    def bottom(self) -> int:
        """The first row below the window."""
        return self.top + self.height

    @property
    def right(self) -> int:
        """The first column to the right of the window."""
        return self.left + self.width

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width."""
        return self.height, self.width

    @property
    def area(self) -> int:
        """The number of pixels."""
        return self.height * self.width

    def shift_by(self, rows: int, columns: int) -> Window:
        """Returns the window moved down by `rows` and right by `columns`."""
        return Window(self.top + rows, self.left + columns, self.height, self.width)

    def expand_by(self, margin: int) -> Window:
        """Returns the window with `margin` more pixels on each side."""
        return Window.from_bounds(
            self.top - margin, self.left - margin, self.bottom + margin, self.right + margin
        )


def get_window_slices(window: Window, within: Window | None = None) -> tuple[slice, slice]:
    """Returns the row and column slices of `window`.

    Args:
        window: The pixels to select.
        within: The window that the indexed array covers. By default the array starts at (0, 0).
    """
    if within is not None:
        window = window.shift_by(-within.top, -within.left)
    return slice(window.top, window.bottom), slice(window.left, window.right)


def intersect_windows(first: Window, second: Window) -> Window | None:
    """Returns the intersection of two windows, or None if it is empty."""
    top, bottom = max(first.top, second.top), min(first.bottom, second.bottom)
    left, right = max(first.left, second.left), min(first.right, second.right)
    return Window.from_bounds(top, left, bottom, right) if top < bottom and left < right else None
