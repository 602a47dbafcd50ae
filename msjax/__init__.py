"""Which bands a multispectral model relies on, and how it breaks.

Each name in __init__.pyi is imported on first use, so `import msjax` itself loads nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
