"""Reading an attribute, setting one or calling a method, on whichever of an env's layers has it."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from ding_like.envs.faults import explain
from ding_like.envs.single.adapter import every_layer, simulator_of
from ding_like.envs.single.attributes import is_plain
from ding_like.utils.errors import did_you_mean

_MISSING = object()


class Order(NamedTuple):
    """What `call`, `get_attr` or `set_attr` asks of one env. The value to set is the only entry of `args`."""

    verb: Literal["call", "get_attr", "set_attr"]
    name: str
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = {}

    def copied(self) -> "Order":
        """Return it with data of its own, which neither the caller nor another env can change."""
        kwargs = {name: _own(value) for name, value in self.kwargs.items()}
        return Order(self.verb, self.name, tuple(map(_own, self.args)), kwargs)


class Refusal(NamedTuple):
    """Why an order was not carried out, as the end of a sentence about the env. The env can go on."""

    text: str
    is_envs_fault: bool = False


class Method(NamedTuple):
    """What `get_attr` gives for a method, as a call that went past the manager would be lost in a resume."""

    name: str


def _own(value: object) -> object:
    return copy.deepcopy(value) if is_plain(value) else value


def layers_to_steer(env: object) -> list[object]:
    """Return the layers from the outside in, but ours last: their attributes must not hide the user's."""
    stack = [*every_layer(env), simulator_of(env)]
    return sorted(stack, key=lambda layer: type(layer).__module__.startswith("ding_like."))


def carry_out(order: Order, stack: Sequence[object]) -> object:
    """Return the result, or a `Refusal`. A name with dots leads into the objects that the env holds."""
    try:
        *path, last = order.name.split(".")
        for name in path:
            if (owner := _owner(stack, name)) is None:
                return no_such(name, stack)
            stack = [getattr(owner, name)]
        if (owner := _owner(stack, last)) is None:
            return no_such(last, stack)
        return _apply(order.copied(), owner, last)
    except Exception as error:
        return Refusal(explain(error), is_envs_fault=True)


def no_such(name: str, stack: Sequence[object]) -> Refusal:
    known = {each for layer in stack for each in dir(layer) if not each.startswith("__")}
    return Refusal(f"has no attribute '{name}'.{did_you_mean(name, known)}")


def wrong_kind(order: Order, is_method: bool) -> Refusal:
    if is_method:
        return Refusal(f"has '{order.name}' as a method. Use call('{order.name}', ...).")
    return Refusal(f"has '{order.name}', but not as a method. Use get_attr or set_attr.")


def _owner(stack: Sequence[object], name: str) -> object:
    """Old wrappers pass reads on to their env but keep what is written, so one that only passes on comes last."""
    declaring = (layer for layer in stack if inspect.getattr_static(layer, name, _MISSING) is not _MISSING)
    if (owner := next(declaring, None)) is not None:
        return owner
    return next((layer for layer in reversed(stack) if hasattr(layer, name)), None)


def _apply(order: Order, owner: object, name: str) -> object:
    if order.verb == "get_attr":
        return Method(name) if inspect.ismethod(value := getattr(owner, name)) else value
    if order.verb == "call":
        method = getattr(owner, name)
        return method(*order.args, **order.kwargs) if callable(method) else wrong_kind(order, is_method=False)
    if inspect.isfunction(inspect.getattr_static(type(owner), name, None)):
        return wrong_kind(order, is_method=True)
    held, (value,) = inspect.getattr_static(owner, name, None), order.args
    if isinstance(held, Tensor) and isinstance(value, int | float):
        held.data.fill_(value)  # A compiled step reads the same memory, so it need not be traced again.
    else:
        setattr(owner, name, value)
    return None
