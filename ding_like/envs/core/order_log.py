"""What one env was told from outside. A rebuilt env is told it again, and a replay at the same steps."""

import re
from collections import defaultdict
from typing import NamedTuple, Self

from ding_like.envs.single.attributes import is_plain
from ding_like.envs.single.orders import Order
from ding_like.utils.state import State

_SETTER = re.compile(r"_?set(_|[A-Z]|$)")
MOST_ORDERS = 50_000
"""An episode with more cannot be replayed."""
Setting = tuple[object, ...]
"""Orders with the same setting replace each other."""


class Moment(NamedTuple):
    """Where an env stands in what a resume would replay."""

    episode: int
    step: int


UNLAUNCHED = Moment(-1, 0)


def is_setter(order: Order) -> bool:
    """Whether its effect is meant to last. Any other call may do something that must not be done twice."""
    return order.verb == "set_attr" or bool(_SETTER.match(order.name.rpartition(".")[2]))


def setting_of(order: Order) -> Setting:
    """In `set_weight("cost", 2.0)`, all arguments but the last may say what is set."""
    return order.name, *(each for each in order.args[:-1] if isinstance(each, str | int)), *sorted(order.kwargs)


class OrderLog:
    def __init__(self) -> None:
        self.lasting: dict[Setting, Order] = {}
        """The latest order of each setting, oldest first."""
        self.originals: dict[Setting, Order] = {}
        """For each attribute that was set, the order that gives it the value that it had before."""
        self._replaced: set[Setting] = set()
        self._episode = UNLAUNCHED.episode
        self._orders: list[tuple[int, Order]] = []
        self._before: dict[Setting, Order | None] = {}

    def add(self, moment: Moment, order: Order) -> None:
        if moment.episode != self._episode:
            self._episode, self._orders, self._before = moment.episode, [], {}
        if len(self._orders) < MOST_ORDERS:
            self._orders.append((moment.step, order))
        if is_setter(order):
            if (setting := setting_of(order)) in self.lasting:
                self._replaced.add(setting)
            self._before.setdefault(setting, self.lasting.pop(setting, None) or self.originals.get(setting))
            self.lasting[setting] = order

    def during(self, episode: int) -> dict[int, list[Order]]:
        """Return an episode's orders, by the steps that had been taken."""
        by_step = defaultdict(list)
        for step, order in self._orders if episode == self._episode else ():
            by_step[step].append(order)
        return by_step

    def undoing(self, episode: int) -> list[Order]:
        """Return the orders that bring back the settings with which an episode began."""
        return list(filter(None, self._before.values())) if episode == self._episode else []

    def without_undoing(self) -> list[Setting]:
        """Return the settings that were first made in the latest episode, by an order that cannot be undone."""
        return [setting for setting in self.lasting if self._before.get(setting, ()) is None]

    def state_dict(self, episode: int) -> State:
        """`lost` has the names whose values are not plain data, and for each whether it was set more than once."""
        orders = [(step, order) for step, each in self.during(episode).items() for order in each]
        return {
            "episode": episode,
            "lasting": _stored(*self.lasting.values()),
            "originals": _stored(*self.originals.values()),
            "before": _stored(*self.undoing(episode)),
            "orders": [(step, stored) for step, order in orders for stored in _stored(order)],
            "lost": {each.name: key in self._replaced for key, each in self.lasting.items() if not _stored(each)},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        log = cls()
        log.lasting, log.originals, before = (
            {setting_of(order): order for order in map(Order._make, state[name])}
            for name in ("lasting", "originals", "before")
        )
        log._episode, log._orders = state["episode"], [(step, Order._make(each)) for step, each in state["orders"]]
        log._before = {setting_of(order): None for _, order in log._orders} | before
        return log


def _stored(*orders: Order) -> list[tuple[object, ...]]:
    return list(filter(is_plain, ((verb, name, args, dict(kwargs)) for verb, name, args, kwargs in orders)))
