"""Formats tables for a terminal."""

from collections.abc import Iterable, Sequence


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, text_column_count: int = 1
) -> str:
    """Returns a table with `text_column_count` left-aligned columns; the rest are right-aligned.

    Cells with non-printable characters are escaped with `repr`, so that a class or band name cannot
    inject terminal escape sequences.
    """
    lines = [
        [cell if cell.isprintable() else repr(cell) for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    )
