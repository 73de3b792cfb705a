"""Certified distances between the states of a decision process, and their geometry."""

import lazy_loader as _lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each loads on first use, because JAX takes a second
# to import, and Flax and Orbax take several.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
