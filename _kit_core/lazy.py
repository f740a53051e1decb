"""Annotations that name a module which is slow to import."""

from importlib import import_module
from typing import Any


class LazyModule:
    """Stands in for a module that is imported under `TYPE_CHECKING`, so that `typing.get_type_hints` works.

    The module is imported when a quoted annotation such as `"pyarrow.Table"` is evaluated.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools such as doctest probe every global for `__wrapped__`.
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)
