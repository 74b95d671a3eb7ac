"""`call`, `get_attr` and `set_attr` of every manager, and bringing their effects back after a rebuild or a resume."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ding_like.envs.core.described import Described
from ding_like.envs.core.order_log import UNLAUNCHED, Moment, OrderLog, Setting, is_setter, setting_of
from ding_like.envs.core.seeds import check_index
from ding_like.envs.single.attributes import is_plain
from ding_like.envs.single.orders import Order, Refusal, carry_out, layers_to_steer
from ding_like.utils.errors import ConfigError, EnvError, PipelineError
from ding_like.utils.state import State

Indices = int | Iterable[int] | None
"""Which envs are meant. None means all."""


class Steerable(Described):
    """The part of `VecEnv` that reaches into its envs. All of it works before the launch too."""

    env_num: int
    closed: bool
    inexact: list[str]
    lost_state: list[str]
    episode_ids: np.ndarray
    _lengths: np.ndarray

    def __init__(self) -> None:
        self._order_logs: dict[int, OrderLog] = {}
        self._is_built = False
        self._why_not_to_steer: str | None = None
        self._replayed: set[int] = set()
        self._withheld: dict[int, list[Setting]] = {}
        """While a snapshot loads, the settings that an env must not have at the start of its replay."""

    def get_attr(self, name: str, indices: Indices = None) -> list[Any]:
        """Return a list with each env's value of an attribute, taken from the outermost wrapper that has it.

        `name` may contain dots. A name that neither the env nor a wrapper has is an error. `indices` picks one env or
        several, here and in `set_attr` and `call`.
        """
        return self._steer(Order("get_attr", name), indices)

    def set_attr(self, name: str, value: object, indices: Indices = None) -> None:
        """Set an existing attribute of each env or of one of its wrappers. Each env gets its own copy of `value`.

        An env that is rebuilt or resumed gets the value again. For a resume, the value must be plain data.
        """
        self._steer(Order("set_attr", name, (value,)), indices)

    def call(self, name: str, /, *args: object, indices: Indices = None, **kwargs: object) -> list[Any]:
        """Call a method of each env, and return a list of the results.

        A resume that replays an episode repeats the calls made during that episode. The latest call of each method
        named `set_...` is also repeated on any env that is rebuilt or resumed.
        """
        if name in ("reset", "step", "close"):
            raise ConfigError(f"call('{name}') would bypass the manager. Use its own reset(), advance() or close().")
        return self._steer(Order("call", name, args, kwargs), indices)

    def held_envs(self) -> list[object]:
        """Return the objects whose episodes this process steps, building them if need be."""
        return []

    def last_set(self, name: str) -> list[object]:
        """Return what the first env was last given through `name`, or nothing. The env itself is not asked."""
        order = self._order_logs[0].lasting.get((name,)) if self._order_logs.get(0) else None
        return list(order.args) if order else []

    def refuse_steering(self, reason: str) -> None:
        """Make later changes to the envs an error. `reason` completes a message that begins "set_attr('name')"."""
        self._why_not_to_steer = reason

    # What a subclass may replace.

    @property
    def _is_one_object(self) -> bool:
        """Whether the envs share their attributes, so that an order is given once, as if to env 0."""
        return len(self.held_envs()) != self.env_num

    def _deliver_order(self, order: Order, indices: list[int]) -> Mapping[int, object]:
        """Return each env's result or `Refusal`."""
        held = [self.env_ref] if self._is_one_object else self.held_envs()
        return {index: carry_out(order, layers_to_steer(held[index])) for index in indices}

    def _moment(self, index: int) -> Moment:
        return Moment(self.episode_ids.item(index), self._lengths.item(index))

    # What a subclass calls.

    def _steer_again(self, indices: Iterable[int]) -> None:
        """Give envs that were built anew what has been set on them. Call this before their reset."""
        for index in indices:
            if log := self._order_logs.get(index):
                withheld = self._withheld.get(index, ())
                self._repeat_orders([order for key, order in log.lasting.items() if key not in withheld], index)

    def _give_withheld(self, indices: Iterable[int]) -> None:
        """Give envs that need no replay the settings that it would have made."""
        for index in indices:
            if (withheld := self._withheld.pop(index, None)) and index not in self._replayed:
                self._repeat_orders([self._order_logs[index].lasting[key] for key in withheld], index)

    def _replaying(self, index: int) -> dict[int, list[Order]]:
        """Put back the settings with which an env's episode began, and return its orders by step."""
        if (log := self._order_logs.get(index)) is None:
            return {}
        episode = self._moment(index).episode
        for order in log.undoing(episode):
            # Between two replays, what the env carries across episodes is rewound, and more exactly than here.
            if index not in self._replayed or not self._was_rewound(order, log, index):
                self._repeat_orders([order], index)
        self._replayed.add(index)
        return log.during(episode)

    def _repeat_orders(self, orders: Iterable[Order], index: int) -> None:
        """Repeat orders that were carried out before."""
        for order in orders:
            with self._guard(order.verb, index):
                result = self._deliver_order(order, [index])[index]
            if isinstance(result, Refusal):
                reason = f"{self._name(index)}, in a repeat of {order.verb}('{order.name}'), {result.text}"
                self.inexact += [reason] * (reason not in self.inexact)

    # What `VecEnv` provides.

    @abstractmethod
    def _open(self) -> None: ...
    @abstractmethod
    def _name(self, index: int | None) -> str: ...
    @abstractmethod
    def _guard(self, phase: str, index: int | None = None) -> AbstractContextManager[None]: ...

    # The bookkeeping.

    def _build_envs(self) -> None:
        """Open the envs without resetting them, so that what is set now holds from the first episode on."""
        if self._is_built:
            return
        with self._guard("constructor"):
            self._open()
        self._is_built = True
        for index, log in self._order_logs.items():
            self._repeat_orders([*log.lasting.values(), *self._early_calls(log)], index)

    def _early_calls(self, log: OrderLog) -> list[Order]:
        """Seeding rebuilds envs that have not been launched."""
        early = log.during(UNLAUNCHED.episode).get(0, ()) if self.episode_ids[0] == UNLAUNCHED.episode else ()
        return [order for order in early if not is_setter(order)]

    def _steer(self, order: Order, indices: Indices) -> list[Any]:
        if self._why_not_to_steer:
            raise PipelineError(f"{order.verb}('{order.name}') {self._why_not_to_steer}")
        listed = range(self.env_num) if indices is None else indices if isinstance(indices, Iterable) else [indices]
        chosen = [check_index(index, self.env_num) for index in listed]
        self._build_envs()
        _ = self._info  # The description is of the envs as they were built.
        if not self._is_one_object:
            results = self._send_order(order, sorted(set(chosen)))
            return [results[index] for index in chosen]
        if order.verb != "get_attr" and len(set(chosen)) < self.env_num:
            raise ConfigError(f"{self._name(None)} is one object for all {self.env_num} envs. Leave out `indices`.")
        return [self._send_order(order, [0])[0]] * len(chosen)

    def _send_order(self, order: Order, indices: list[int]) -> Mapping[int, object]:
        """Carry out and log an order. A refusal is an error, but leaves the envs running."""
        with self._guard(order.verb):
            if order.verb == "set_attr":
                self._note_originals(order, indices)
            results = self._deliver_order(order, indices)
        refusals = {index: result for index, result in results.items() if isinstance(result, Refusal)}
        if order.verb != "get_attr":
            self._log_order(order.copied(), (index for index in indices if index not in refusals))
        for index, (text, is_envs_fault) in refusals.items():
            subject = self._name(None if self._is_one_object else index)
            raise (EnvError if is_envs_fault else ConfigError)(f"{subject}, in {order.verb}('{order.name}'), {text}")
        return results

    def _log_order(self, order: Order, indices: Iterable[int]) -> None:
        for index in indices:
            self._order_logs.setdefault(index, OrderLog()).add(
                UNLAUNCHED if self.closed else self._moment(index), order
            )

    def _note_originals(self, order: Order, indices: list[int]) -> None:
        setting = setting_of(order)
        new = [
            index
            for index in indices
            if index not in self._order_logs or setting not in self._order_logs[index].lasting
        ]
        for index, value in self._deliver_order(Order("get_attr", order.name), new).items():
            if is_plain(value):
                undoing = order._replace(args=(value,)).copied()
                self._order_logs.setdefault(index, OrderLog()).originals[setting] = undoing

    def _was_rewound(self, order: Order, log: OrderLog, index: int) -> bool:
        latest = log.lasting.get(setting_of(order))
        if latest is None or latest.verb != "set_attr":
            return False
        now = self._deliver_order(Order("get_attr", order.name), [index])[index]
        given: Any = latest.args[0]
        return isinstance(now, int | float | str | np.generic | np.ndarray) and not np.array_equal(now, given)

    def _saved_orders(self) -> State:
        saved = {index: log.state_dict(self._moment(index).episode) for index, log in self._order_logs.items()}
        return {"orders": saved} if saved else {}

    @contextmanager
    def _keeping_orders(self, state: State, has_all: bool) -> Iterator[None]:
        """The same for envs that have lived on. They keep their settings, as their owner may have changed those.

        Unless this manager `has_all` the orders, its own came from middleware that were built again, and are undone.
        """
        earlier, self._order_logs = self._order_logs, {}
        yield
        if has_all:
            self._order_logs = earlier
            return
        self._order_logs = {index: OrderLog.from_state(each) for index, each in state.get("orders", {}).items()}
        for index, log in earlier.items():
            saved = self._order_logs.get(index, OrderLog()).lasting
            for setting, order in log.lasting.items():
                self._send_order(saved.get(setting, order), [index])

    @contextmanager
    def _loading_orders(self, state: State) -> Iterator[None]:
        """Within the block the envs have the saved settings. Any that only this process has set follow after it."""
        earlier, self._replayed = self._order_logs, set()
        self._order_logs = {index: OrderLog.from_state(each) for index, each in state.get("orders", {}).items()}
        added: list[tuple[int, Order]] = []
        for index, log in earlier.items():
            for setting, order in log.lasting.items():
                if setting not in self._order_logs.get(index, OrderLog()).lasting:
                    added.append((index, order))
                    if setting in log.originals and is_plain(order.args):
                        self._repeat_orders([log.originals[setting]], index)
        self._withheld = {index: log.without_undoing() for index, log in self._order_logs.items()}
        try:
            self._steer_again(self._order_logs)
            yield
            self._give_withheld(range(self.env_num))
        finally:
            self._withheld = {}
        for index, order in added:
            self._send_order(order, [index])
        lost = [pair for each in state.get("orders", {}).values() for pair in each["lost"].items()]
        set_here = {order.name for _, order in added}
        for name in sorted({name for name, was_replaced in lost if was_replaced or name not in set_here}):
            self.lost_state.append(
                f"The envs did not get '{name}' back, as a snapshot holds only numbers, text, arrays and their "
                "containers. Set it once, in the constructor of your middleware."
            )
            self.inexact.append(self.lost_state[-1])
