"""The objects that a pipeline holds before its first iteration.

A resumed script builds the same ones again. So a snapshot can refer to them where it cannot describe them (a network,
a lambda), and can refill them in place, which keeps whatever else holds them in step.
"""

import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from enum import Enum
from types import SimpleNamespace

import numpy as np
from easydict import EasyDict
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ding_like.utils.objects import instance_dict, is_named_tuple
from ding_like.utils.state import has_state_dict

TAG = "__state__"
PLAIN = frozenset({type(None), bool, int, float, str, bytes})
MAPPINGS = (dict, OrderedDict, Counter, defaultdict, EasyDict)
Optimiser = Optimizer | LRScheduler
_STANDARD = (*MAPPINGS, *PLAIN, list, tuple, set, frozenset, deque, SimpleNamespace, np.float32, np.float64, np.int64)


def is_record(kind: type) -> bool:
    """Whether the attributes of an instance are all there is to it."""
    return kind is SimpleNamespace or (dataclasses.is_dataclass(kind) and kind.__new__ is object.__new__)


def fields_of(record: object) -> dict[str, object]:
    names = [field.name for field in dataclasses.fields(record)] if dataclasses.is_dataclass(record) else []
    return {name: getattr(record, name) for name in names if hasattr(record, name)} | dict(instance_dict(record))


def optimisers_in(network: nn.Module) -> dict[str, Optimiser]:
    """Return by path the optimisers and schedulers that its submodules hold, which its `state_dict` leaves out."""
    found: dict[str, Optimiser] = {}
    for prefix, module in network.named_modules():
        for name, value in vars(module).items():
            path = f"{prefix}.{name}" if prefix else name
            items = (
                value.items() if isinstance(value, dict) else enumerate(value) if type(value) in (list, tuple) else ()
            )
            if isinstance(value, Optimiser):
                found[path] = value
            found |= {f"{path}[{key!r}]": item for key, item in items if isinstance(item, Optimiser)}
    return found


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


class InitialObjects:
    def __init__(self) -> None:
        self.at: dict[str, object] = {}
        """Each object by the path on which it was first reached. A snapshot stores that path as the object's `home`."""
        self._paths: dict[int, str] = {}
        self._classes = {class_name(kind): kind for kind in _STANDARD}

    def survey(self, values: Mapping[str, object]) -> None:
        """Note these values and all that they contain, except under names that were surveyed before."""
        for where, value in values.items():
            if where not in self.at:
                self._visit(value, where)
                self.at[where] = value

    def forget(self) -> None:
        self.at.clear()
        self._paths.clear()

    def path_of(self, value: object) -> str | None:
        return self._paths.get(id(value))

    def find_class(self, name: str) -> type | None:
        """Return a class of plain data, or None. Nothing is imported, so a snapshot cannot choose code to run."""
        if name in self._classes:
            return self._classes[name]
        module, _, path = name.partition(":")
        found: object = sys.modules.get(module)
        for part in path.split("."):
            found = instance_dict(found).get(part)
        return found if isinstance(found, type) and _is_data_class(found) else None

    def _visit(self, value: object, where: str) -> None:
        kind = type(value)
        if kind in PLAIN or id(value) in self._paths:
            return
        self.at[where], self._paths[id(value)] = value, where
        if _is_data_class(kind):
            self._classes[class_name(kind)] = kind
        if has_state_dict(value):
            for name, item in instance_dict(value).items():
                if isinstance(item, defaultdict):  # Its state_dict may hand this out.
                    self._visit(item.default_factory, f"{where}.{name}.default_factory")
        elif isinstance(value, dict) and kind in MAPPINGS:
            if isinstance(value, defaultdict):
                self._visit(value.default_factory, f"{where}.default_factory")
            for key, item in value.items():
                if type(item) not in PLAIN:
                    self._visit(item, f"{where}[{key!r}]")
        elif isinstance(value, list | tuple | deque):
            for index, item in enumerate(value):
                if type(item) not in PLAIN:
                    self._visit(item, f"{where}[{index}]")
        elif is_record(kind):
            for name, item in fields_of(value).items():
                self._visit(item, f"{where}.{name}")


def _is_data_class(kind: type) -> bool:
    return is_record(kind) or is_named_tuple(kind) or issubclass(kind, Enum)
