"""Reinforcement learning that is right by default, fast and easy to read.

Names load on first use, so importing tdlearn imports neither JAX nor Gymnasium.
"""

import lazy_loader

__version__ = "0.4.0"

# The names are listed once, in __init__.pyi, where editors and type checkers find them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
