"""Rebuilding what `Encoder` described."""

import copy
import random
from collections import defaultdict, deque
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from easydict import EasyDict

from ding_like.framework.state.initial import PLAIN, TAG, InitialObjects, optimisers_in
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError
from ding_like.utils.objects import instance_dict
from ding_like.utils.state import has_state_dict, load_module
from ding_like.utils.tree import tree_value_class

T = TypeVar("T")
_ANOTHER_SCRIPT = "Resume with the script or the middleware that began the run."
_CONSTANTS = ("again", "original", "class", "scalar", "enum", "named_tuple", "frozenset", "complex", "path")
"""The kinds of node that have no number of their own."""


class _Skipped(NamedTuple):
    node: object


class Decoder:
    """Takes values in the order in which they were encoded. Those among the initial objects are refilled in place."""

    def __init__(self, initial: InitialObjects, copies: bool = False) -> None:
        self.initial, self.copies = initial, copies
        self.inexact: list[str] = []
        """What the objects that were loaded say, in their attribute `inexact`, about their own restoration."""
        self.streams: list[tuple[np.random.BitGenerator, Any]] = []
        """The generators of the modules that were loaded, such as a policy's, each with the state that it got."""
        self._seen: list[Any] = []

    def decode(self, node: Any) -> Any:
        kind = type(node)
        if kind in PLAIN:
            return node
        if kind is tuple:
            return tuple(map(self.decode, node))
        if kind is list:
            return self._fill([], node)
        if kind is not dict:
            return self._remember(self._copy(node))
        if TAG not in node:
            return self._fill_mapping({}, list(node.values()), list(node))
        existing = self.initial.at.get(node.get("home", ""))
        match node[TAG]:
            case "again":
                return self._earlier(node["number"])
            case "original":
                return self._original(node["home"])
            case "class":
                return self._class(node)
            case "scalar":
                data = bytes.fromhex(node["data"])
                return np.frombuffer(data, node["dtype"])[0] if data else np.str_()
            case "enum":
                return self._class(node)(self.decode(node["data"]))
            case "named_tuple":
                return self._class(node)._make(map(self.decode, node["data"]))
            case "frozenset":
                return frozenset(map(self.decode, node["data"]))
            case "complex":
                return complex(*node["data"])
            case "path":
                return Path(node["data"])
            case "list" | "set" | "deque" as name:
                empty: Any = {"list": [], "set": set(), "deque": deque(maxlen=node["maxlen"])}[name]
                return self._fill(_reused(existing, empty), node["data"])
            case "mapping":
                mapping = self._fill_mapping(_reused(existing, self._class(node)()), node["values"], node["keys"])
                if isinstance(mapping, defaultdict):
                    mapping.default_factory = self.decode(node["factory"])
                return mapping
            case "record":
                kind = self._class(node)
                return self._fill_record(_reused(existing, kind.__new__(kind)), node["data"])
            case "treevalue":
                tree = self._remember(tree_value_class()({}))
                for key, item in node["data"].items():
                    tree[key] = self.decode(item)
                return tree
            case "stored":
                return self._remember(_refill(existing, self._copy(node["data"])))
            case "tensor":
                return self._remember(self._tensor(existing, node))
            case "torch_generator":
                return self._remember(
                    _reused(existing, torch.Generator(node["device"])).set_state(node["data"].clone())
                )
            case "object":
                return self._load(self._remember(self._original(node["home"])), node)
        raise CheckpointError(f"The snapshot holds a value of the unknown kind {node[TAG]!r}. Upgrade ding_like.")

    def skip(self, node: Any) -> None:
        """Pass over a value without touching any object. A part that a later value shares is decoded then."""
        tag = node.get(TAG) if type(node) is dict else None
        if type(node) not in (*PLAIN, tuple) and tag not in _CONSTANTS:
            self._remember(_Skipped(node))
        for child in _children(node, tag):
            self.skip(child)

    def inherit(self, node: Any, where: str) -> None:
        """If `node` is an object that was saved under a middleware that has gone, load it into the one at `where`."""
        if type(node) is dict and node.get(TAG) == "again" and where in self.initial.at:
            first = self._seen[node["number"]]
            if isinstance(first, _Skipped) and type(first.node) is dict and first.node.get(TAG) == "object":
                self.initial.at.setdefault(first.node["home"], self.initial.at[where])

    def _earlier(self, number: int) -> object:
        if isinstance(skipped := self._seen[number], _Skipped):
            later, self._seen[number:] = self._seen[number:], []
            self.decode(skipped.node)
            self._seen += later[len(self._seen) - number :]
        return self._seen[number]

    def apart(self) -> "Decoder":
        """Return a decoder for a value that had an encoder of its own. It adds its reasons to ours."""
        decoder = Decoder(self.initial)
        decoder.inexact = self.inexact
        return decoder

    def _remember(self, value: T) -> T:
        self._seen.append(value)
        return value

    def _copy(self, value: T) -> T:
        """Copy a value out of the mapped file. `load_state_dict` does that itself, and a buffer may be gigabytes."""
        return value if self.copies else copy.deepcopy(value)

    def _original(self, path: str) -> Any:
        if self.initial.at.get(path) is None:
            raise CheckpointError(f"The run began with an object at {path}, and this one has none. {_ANOTHER_SCRIPT}")
        return self.initial.at[path]

    def _class(self, node: dict[str, Any]) -> Any:
        if (kind := self.initial.find_class(node["class"])) is None:
            raise CheckpointError(f"The snapshot needs the class {node['class']}. Import it before task.run().")
        return kind

    def _fill(self, collection: list[object] | set[object] | deque[object], nodes: list[object]) -> object:
        self._remember(collection).clear()
        (collection.update if isinstance(collection, set) else collection.extend)(list(map(self.decode, nodes)))
        return collection

    def _fill_mapping(self, mapping: dict[object, object], values: list[object], keys: list[object]) -> object:
        self._remember(mapping).clear()
        items = list(map(self.decode, values))
        pairs = dict(zip(map(self.decode, keys), items, strict=True))
        if isinstance(mapping, EasyDict):  # Its own methods would copy the values, and miss its attributes.
            dict.update(mapping, pairs)
            vars(mapping).clear()
            vars(mapping).update(pairs)
        else:
            mapping.update(pairs)
        return mapping

    def _fill_record(self, record: object, fields: dict[str, object]) -> object:
        for name in instance_dict(self._remember(record)).keys() - fields.keys():
            object.__delattr__(record, name)
        for name, node in fields.items():
            object.__setattr__(record, name, self.decode(node))  # A dataclass may be frozen.
        return record

    def _tensor(self, existing: object, node: dict[str, Any]) -> torch.Tensor:
        data = node["data"]
        if isinstance(existing, torch.Tensor) and (existing.shape, existing.dtype) == (data.shape, data.dtype):
            tensor = existing
            if not torch.equal(existing.cpu(), data):  # A constant may be a broadcast view, which takes no writes.
                existing.detach().copy_(data)
        elif isinstance(existing, torch.Tensor) and existing.requires_grad:
            raise CheckpointError(
                f"{node['home']} was saved with shape {tuple(data.shape)}, but has {tuple(existing.shape)} here. "
                + _ANOTHER_SCRIPT
            )
        else:
            tensor = data.to(node["device"] if torch.cuda.is_available() else "cpu", copy=True)
            tensor = torch.nn.Parameter(tensor, False) if node["parameter"] else tensor
        if tensor.is_leaf:
            tensor.requires_grad_(node["learns"])
            tensor.grad = None if node["gradient"] is None else node["gradient"].to(tensor, copy=True)
        return tensor

    def _load(self, target: object, node: dict[str, Any]) -> object:
        if not has_state_dict(target):
            raise CheckpointError(f"{node['home']} was saved with state_dict(), which it now lacks. {_ANOTHER_SCRIPT}")
        state = Decoder(self.initial, copies=True).decode(node["object"])
        if isinstance(target, torch.nn.Module):
            load_module(target, state, node["home"])
            for name, gradient in node["gradients"].items():  # They may be accumulating over iterations.
                parameter = target.get_parameter(name)
                parameter.grad = gradient.to(parameter, copy=True)
            for name, parameter in target.named_parameters():  # A middleware may have frozen or unfrozen it.
                parameter.requires_grad_(node.get("learns", {}).get(name, parameter.requires_grad))
            self._load_optimisers(target, node)
            held = (each.bit_generator for each in vars(target).values() if isinstance(each, np.random.Generator))
            self.streams += [(stream, stream.state) for stream in held]
        else:
            target.load_state_dict(state)
        self.inexact += getattr(target, "inexact", ())
        return target

    def _load_optimisers(self, network: torch.nn.Module, node: dict[str, Any]) -> None:
        held = optimisers_in(network)
        for path, saved in node["optimisers"].items():
            if path in held:
                held[path].load_state_dict(Decoder(self.initial, copies=True).decode(saved))
            else:
                name = node["home"].removesuffix(".state_dict")
                self.inexact.append(
                    f"{name}.{path} does not exist yet, so it cannot be restored. Create it in __init__."
                )


def _children(node: Any, tag: str | None) -> list[object]:
    """Return the nodes inside one, in the order in which they were encoded."""
    match tag:
        case None:
            return list(node.values() if type(node) is dict else node if type(node) in (list, tuple) else ())
        case "list" | "set" | "deque" | "named_tuple" | "frozenset":
            return node["data"]
        case "record" | "treevalue":
            return list(node["data"].values())
        case "mapping":
            return [*node["values"], *node["keys"], node["factory"]]
    return [node["data"]] if tag == "enum" else []


def _reused(existing: object, empty: T) -> T:
    return existing if isinstance(existing, type(empty)) and type(existing) is type(empty) else empty


def _refill(existing: Any, saved: Any) -> object:
    if type(existing) is not type(saved):
        return saved
    if isinstance(saved, np.random.Generator):
        existing.bit_generator.state = saved.bit_generator.state
    elif isinstance(saved, np.random.RandomState):
        existing.set_state(saved.get_state())
    elif isinstance(saved, random.Random):
        existing.setstate(saved.getstate())
    elif isinstance(saved, Batch):
        existing.arrays = saved.arrays
    elif (existing.shape, existing.dtype) == (saved.shape, saved.dtype) and existing.flags.writeable:
        existing[...] = saved
    else:
        return saved
    return existing
