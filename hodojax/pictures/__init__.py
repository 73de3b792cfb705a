"""Matplotlib pictures. Each public plot draws on an axis that the caller gives.

- plots: those plots. `figures`, `comparisons`, `sweeps` and `diagnosis` make whole figures of them.
- explorer: the HTML page, with the `headings` of its arrows. `lettering` finds fonts for names.
- view: what they all show. It loads no Matplotlib.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
