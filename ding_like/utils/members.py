"""Quick access to a module's parts. In an eager update, `nn.Module.__getattr__` costs as much as the layers."""

from typing import Any


class _Member:
    def __init__(self, table: str) -> None:
        self.table = table

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        try:
            return module.__dict__[self.table][self.name]
        except (KeyError, AttributeError):
            raise AttributeError(self.name) from None


def submodule() -> Any:
    """Declare a submodule in the class. Assigning and replacing it work as they do for any other."""
    return _Member("_modules")


def buffer() -> Any:
    """The same, for a registered buffer."""
    return _Member("_buffers")
