"""One compiled policy that acts for all of a league's frozen opponents, so that none of them costs a trace."""

from collections.abc import Collection, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.executor import Executor
from ding_like.league.padding import Padding
from ding_like.policy.base import Policy
from ding_like.policy.optim import Scheduled
from ding_like.policy.parts import own_attributes
from ding_like.utils.copying import copy_model
from ding_like.utils.registry import is_stock
from ding_like.utils.torch_internals import module_tables

_MODULE_ATTRIBUTES, _ABSENT = frozenset(vars(nn.Module())), object()
_OPAQUE = (FunctionType, ModuleType, partial, type)
"""What their `vars` show is not what they do."""


class SharedPolicy(Padding):
    """A copy of the first opponent. Before each move it takes the weights of the one that it acts for.

    An opponent that differs from the first in more than its weights, such as in an annealed attribute, acts eagerly.
    """

    def __init__(self, first: Policy, executor: Executor) -> None:
        super().__init__(copy_model(first, {id(first.act_noise): first.act_noise}).eval(), executor)
        self._arrays = _arrays_of(self.policy)
        self._known: dict[Policy, _Opponent] = {}
        self._checked: set[Policy] = set()
        self._loaded: Policy | None = None

    def refresh(self, players: Collection[Policy]) -> None:
        """Call this before each collection, as middleware may have changed these opponents. It forgets all others."""
        self._known = {player: self._known[player] for player in players if player in self._known}
        self._checked, self._loaded = set(), None

    def load(self, player: Policy) -> bool:
        if player is self._loaded:
            return True
        if player not in self._checked:
            self._checked.add(player)
            if player not in self._known or self._known[player].has_changed():
                self._known[player] = _Opponent(player.eval(), self.policy)
        if (arrays := self._known[player].arrays) is None:
            return False
        for ours, theirs in zip(self._arrays, arrays, strict=True):
            ours[...] = theirs
        vars(self.policy).update(update_count=player.update_count, act_noise=player.act_noise)
        self._loaded = player
        return True


class _Opponent:
    """`arrays` are a frozen policy's weights, or None if it differs from the shared policy in anything else.

    A user's policy or model may act on any attribute, so all are compared: a missed one would give wrong moves.
    """

    def __init__(self, policy: Policy, shared: Policy) -> None:
        self._paired = _pair_up(shared, policy)
        settings = [] if self._paired is None else list(_settings_in_pairs(shared, policy))
        is_alike = self._paired is not None and all(self._compare([each[1:] for each in settings]))
        self.arrays = _arrays_of(policy) if is_alike else None
        self._mutable = [(ours, theirs) for name, ours, theirs in settings if _may_change_in_place(name, theirs)]
        self._matches = self._compare(self._mutable)
        self._tables = [table for part in policy.modules() for table in (vars(part), *module_tables(part).values())]
        self._copies, self._tensors = [table.copy() for table in self._tables], _tensors_of(policy)
        self._addresses = list(map(Tensor.data_ptr, self._tensors))

    def _compare(self, pairs: list[tuple[Any, Any]]) -> list[bool]:
        paired = dict(self._paired or {})
        return [_alike(ours, theirs, paired) for ours, theirs in pairs]

    def has_changed(self) -> bool:
        if self._mutable and self._compare(self._mutable) != self._matches:
            return True
        try:
            return self._tables != self._copies or self._addresses != list(map(Tensor.data_ptr, self._tensors))
        except (RuntimeError, ValueError):  # Comparing a tensor or an array with its replacement.
            return True


def can_share(policy: Policy) -> bool:
    """Whether NumPy can copy its tensors, which takes a third of torch's time."""
    return all(
        tensor.is_cpu and tensor.layout == torch.strided and tensor.dtype != torch.bfloat16
        for tensor in _tensors_of(policy)
    )


def _arrays_of(policy: nn.Module) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in _tensors_of(policy)]


def _tensors_of(policy: nn.Module) -> list[Tensor]:
    return [*policy.parameters(), *policy.buffers()]


def _pair_up(ours: Policy, theirs: Policy) -> dict[int, Any] | None:
    """Return their modules and tensors by the ids of ours, or None if they differ in type or shape."""
    parts, tensors = [list(ours.modules()), list(theirs.modules())], [_tensors_of(ours), _tensors_of(theirs)]
    kinds = [[type(part) for part in each] for each in parts]
    forms = [[(tensor.shape, tensor.dtype) for tensor in each] for each in tensors]
    if kinds[0] != kinds[1] or forms[0] != forms[1]:
        return None
    return {id(a): b for a, b in (*zip(*parts, strict=True), *zip(*tensors, strict=True))}


def _settings_in_pairs(ours: Policy, theirs: Policy) -> Iterator[tuple[str, Any, Any]]:
    for our_part, their_part in zip(ours.modules(), theirs.modules(), strict=True):
        a, b = _settings_of(our_part, ours), _settings_of(their_part, theirs)
        yield from ((name, a.get(name, _ABSENT), b.get(name, _ABSENT)) for name in a | b)


def _may_change_in_place(name: str, value: object) -> bool:
    """Torch's own tables are compared with copies, which is quicker. But a hook may have state."""
    if name in _MODULE_ATTRIBUTES:
        return name.endswith("hooks") and bool(value)
    return not isinstance(value, int | float | str | None)


def _settings_of(part: nn.Module, policy: Policy) -> dict[str, Any]:
    """Return the attributes of one of a policy's modules that acting may depend on."""
    if part is policy:
        own = {name: value for name, value in own_attributes(policy).items() if name != "update_count"}
        return own | module_tables(policy)
    if isinstance(part, Scheduled) and is_stock(type(policy)):  # Our own steps read only its buffer.
        return {}
    return vars(part)


def _alike(ours: Any, theirs: Any, paired: dict[int, Any]) -> bool:
    """`paired` has, by id, the counterpart of each of our objects in the other policy."""
    if id(ours) in paired:
        return paired[id(ours)] is theirs
    if ours is theirs or type(ours) is not type(theirs):
        return ours is theirs
    if isinstance(ours, Tensor):
        return torch.equal(ours, theirs)
    if isinstance(ours, np.ndarray):
        return np.array_equal(ours, theirs)
    if isinstance(ours, dict):
        return list(ours) == list(theirs) and all(_alike(ours[key], theirs[key], paired) for key in ours)
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(_alike(a, b, paired) for a, b in zip(ours, theirs, strict=True))
    if isinstance(ours, MethodType):
        return ours.__func__ is theirs.__func__ and _alike(ours.__self__, theirs.__self__, paired)
    if type(ours).__eq__ is object.__eq__ and hasattr(ours, "__dict__") and not isinstance(ours, _OPAQUE):
        paired[id(ours)] = theirs  # This also ends a cycle.
        return _alike(vars(ours), vars(theirs), paired)
    try:
        return bool(ours == theirs)
    except (RuntimeError, ValueError):  # It holds tensors or arrays.
        return False
