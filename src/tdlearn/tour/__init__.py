"""The classic results, each from a short script that sets it beside its known answer."""

from tdlearn.tour.chapter import Chapter

__all__ = ["Chapter"]
