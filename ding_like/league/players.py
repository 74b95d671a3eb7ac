"""The kinds of player: a policy, a scripted function, or random moves."""

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_like.envs.faults import explain
from ding_like.envs.games.drivers import Seat
from ding_like.league.padding import Padding
from ding_like.policy.base import Policy
from ding_like.policy.loaded import LoadedPolicy
from ding_like.policy.views import CollectView, EvalView
from ding_like.spaces import MASK, ChoiceSpec, has_mask
from ding_like.spaces.conversion import one_observation
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.registry import import_object
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import ArrayTree, Columns, tree_leaves


class Player(ABC):
    name: str
    policy: Policy | None = None
    """If there is one, all its seats share one call of `act`."""
    records = False
    state_size = 0

    def sit(self, seat: Seat) -> None:
        """Refuse a seat that does not fit."""
        return

    def sit_everywhere(self, seats: Sequence[Seat]) -> None:
        self.sit(seats[0])
        for seat in seats[1:]:
            try:
                self.sit(seat)
            except ConfigError as error:
                raise ConfigError(
                    f"In a league or a match one policy plays every seat, but {seat.name} has other spaces than "
                    f"{seats[0].name}. Pad them to match, or train one policy for each seat with a BattleCollector."
                ) from error

    @abstractmethod
    def act(self, obs: ArrayTree, seat: Seat, **state: np.ndarray) -> Columns:
        """Return `action`, on the policy's scale, for observations [B, ...]."""

    def act_within(self, obs: ArrayTree, seat: Seat, rows: int, most_rows: int, **state: np.ndarray) -> Columns:
        """The same, for a batch of `rows` in games that never ask for more than `most_rows`."""
        return self.act(obs, seat, **state)


PlayerLike = Player | CollectView | EvalView | LoadedPolicy | Callable[..., object] | str


class PolicyPlayer(Player):
    """It explores with `kwargs`, or acts greedily if those are None."""

    policy: Policy

    def __init__(self, name: str, policy: Policy, kwargs: Mapping[str, Any] | None, records: bool = False) -> None:
        self.name, self.policy, self.records, self.state_size = name, policy, records, policy.state_size
        self.kwargs = None if kwargs is None else dict(kwargs)
        self.warm_up_noise: np.random.Generator | None = None
        """While this is set, it draws its moves from it."""
        self.padding: Padding | None = None
        """If there is one, it compiles the moves."""

    def sit(self, seat: Seat) -> None:
        seat_policy(self.policy, self.name, seat)

    def act(self, obs: ArrayTree, seat: Seat, **state: np.ndarray) -> Columns:
        if self.warm_up_noise is not None:
            return self.policy.act_at_random(obs, self.warm_up_noise, **state)
        if self.kwargs is None:
            return self.policy.exploit(obs, **state)
        return self.policy.explore(obs, **state, **self.kwargs)

    def act_within(self, obs: ArrayTree, seat: Seat, rows: int, most_rows: int, **state: np.ndarray) -> Columns:
        output = None
        if self.padding is not None and self.warm_up_noise is None:
            output = self.padding.move(self.policy, obs, rows, most_rows, self.kwargs, **state)
        return output or self.act(obs, seat, **state)


def seat_policy(policy: Policy, name: str, seat: Seat) -> None:
    try:
        with isolated_randomness():
            policy.bind(seat.observations.space, seat.actions.space)
    except ConfigError as error:
        raise ConfigError(f"{name} does not fit the seat {seat.name}. {error}") from error


def kwargs_for(policy: Policy, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Of the arguments that all players are offered, leave out an `eps` that this one has no use for."""
    return {key: value for key, value in kwargs.items() if key != "eps" or policy.epsilon_greedy}


def separate_noise(policies: Iterable[Policy]) -> None:
    """Policies that were seeded alike would explore in step, and learn from a game in which their moves are tied."""
    seen: list[Any] = []
    for policy in dict.fromkeys(policies):
        while policy.act_noise.bit_generator.state in seen:
            policy.act_noise = np.random.Generator(policy.act_noise.bit_generator.jumped())  # type: ignore[attr-defined]
        seen.append(policy.act_noise.bit_generator.state)


class RandomPlayer(Player):
    """Uniform among the legal moves."""

    name = "random"

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def act(self, obs: ArrayTree, seat: Seat, **state: np.ndarray) -> Columns:
        actions, mask = seat.actions, _mask_of(obs, seat)
        if mask is not None and isinstance(actions, ChoiceSpec):
            return {"action": actions.best_legal(self.rng.random(mask.shape), mask)}
        return {"action": actions.sample(self.rng, len(tree_leaves(obs)[0]))}


class ScriptedPlayer(Player):
    """A function from one observation to the game's action. If it has a parameter `rng`, it is given the generator."""

    def __init__(self, name: str, choose: Callable[..., Any], rng: np.random.Generator) -> None:
        self.name, self.choose, self.keywords = name, choose, {}
        with contextlib.suppress(ValueError):  # A compiled function may have no signature.
            self.keywords = {"rng": rng} if "rng" in inspect.signature(choose).parameters else {}

    def act(self, obs: ArrayTree, seat: Seat, **state: np.ndarray) -> Columns:
        masks, moves = _mask_of(obs, seat), []
        for row in range(len(tree_leaves(obs)[0])):
            try:
                move = self.choose(one_observation(seat.observations.space, obs, row), **self.keywords)
            except Exception as error:
                raise EnvError(f"The scripted player {self.name}, as {seat.name}, {explain(error)}") from error
            if objection := seat.objection(move, None if masks is None else masks[row]):
                raise EnvError(f"The scripted player {self.name} chose {move!r:.80} as {seat.name}, {objection}")
            moves.append(np.array(move, np.float64).ravel())
        return {"action": seat.actions.from_env(np.stack(moves))}


def _mask_of(obs: ArrayTree, seat: Seat) -> np.ndarray | None:
    """Return a copy, since a scripted player may write into its observation."""
    return obs[MASK].copy() if isinstance(obs, dict) and has_mask(seat.observations, seat.actions) else None


def as_player(given: PlayerLike, name: str, rng: np.random.Generator) -> Player:
    """`name` is for a policy. A view for collecting explores; any other form of a policy acts greedily."""
    if isinstance(given, Player):
        return given
    if isinstance(given, CollectView):
        return PolicyPlayer(name, given.policy, {}, given.collect_data)
    if isinstance(given, Policy):
        raise ConfigError(f"{name} is a whole policy. Give its collect_mode, which explores, or its eval_mode.")
    if isinstance(given, EvalView | LoadedPolicy):
        return PolicyPlayer(name, given.policy, None)
    if isinstance(given, str):
        if given == "random":
            return RandomPlayer(rng)
        if ":" not in given:
            raise ConfigError(f"Unknown scripted player '{given}'. Use random, or name a function as module:name.")
        name, given = given, import_object(given)
    elif inspect.isroutine(given) or inspect.isclass(given):
        name = given.__name__
    if not callable(given) or inspect.isclass(given):
        raise ConfigError(
            f"{name} is a {type(given).__name__}, which cannot play. Give a policy's collect_mode or eval_mode, "
            "'random', or a function from an observation to an action."
        )
    return ScriptedPlayer(name, given, rng)
