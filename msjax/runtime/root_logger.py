"""Keeps libraries from configuring the root logger."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Stops absl, the logger of Grain and Orbax, from calling `logging.basicConfig`.

    absl does so whenever the root logger has no handler. In that case the block gives it Python's
    fallback handler, so that warnings are printed as they are outside the block.
    """
    handler = None if logging.root.handlers else logging.lastResort
    if handler:
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        if handler:
            logging.root.removeHandler(handler)
