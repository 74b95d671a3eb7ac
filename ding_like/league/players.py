"""Whatever may hold a seat: a policy, a function, or chance."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_like.envs.faults import explain
from ding_like.envs.games.drivers import Seat
from ding_like.league.padding import Padding
from ding_like.policy.base import Policy
from ding_like.policy.views import CollectView, EvalView
from ding_like.spaces import MASK, has_mask, require_a_legal_action
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.registry import import_object
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves


class Player:
    name: str
    policy: Policy | None = None
    """If there is one, all its seats share one call of `act`."""
    records = False
    state_size = 0

    def sit(self, seat: Seat) -> None:
        """Refuse a seat that does not fit."""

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

    def act(self, obs: Tree, seat: Seat, **state: np.ndarray) -> dict[str, Any]:
        """Return `action`, on the policy's scale, for observations [B, ...]."""
        raise NotImplementedError

    def act_within(self, obs: Tree, seat: Seat, rows: int, most_rows: int, **state: np.ndarray) -> dict[str, Any]:
        """The same, for a batch of `rows` in games that never ask for more than `most_rows`."""
        return self.act(obs, seat, **state)


class PolicyPlayer(Player):
    """It explores with `kwargs`, or plays its best if those are None."""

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

    def act(self, obs: Tree, seat: Seat, **state: np.ndarray) -> dict[str, Any]:
        if self.warm_up_noise is not None:
            return self.policy.act_at_random(obs, self.warm_up_noise, **state)
        if self.kwargs is None:
            return self.policy.exploit(obs, **state)
        return self.policy.explore(obs, **state, **self.kwargs)

    def act_within(self, obs: Tree, seat: Seat, rows: int, most_rows: int, **state: np.ndarray) -> dict[str, Any]:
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

    def act(self, obs: Tree, seat: Seat, **state: np.ndarray) -> dict[str, Any]:
        actions = seat.actions
        if not has_mask(seat.observations, actions):
            return {"action": actions.sample(self.rng, len(tree_leaves(obs)[0]))}
        require_a_legal_action(obs[MASK], actions.counts)
        draws = np.where(obs[MASK] != 0, self.rng.random(obs[MASK].shape), -1)
        choices = [part.argmax(1) for part in np.split(draws, np.cumsum(actions.counts[:-1], dtype=int), 1)]
        return {"action": choices[0] if actions.discrete else np.stack(choices, 1)}


class ScriptedPlayer(Player):
    """A function from one observation to the game's action. If it has a parameter `rng`, it is given the generator."""

    def __init__(self, name: str, choose: Callable[..., Any], rng: np.random.Generator) -> None:
        self.name, self.choose, self.keywords = name, choose, {}
        with contextlib.suppress(ValueError):  # A compiled function may have no signature.
            self.keywords = {"rng": rng} if "rng" in inspect.signature(choose).parameters else {}

    def act(self, obs: Tree, seat: Seat, **state: np.ndarray) -> dict[str, Any]:
        masks, moves = obs[MASK].copy() if has_mask(seat.observations, seat.actions) else None, []
        for row in range(len(tree_leaves(obs)[0])):
            try:
                move = self.choose(_one_view(seat.observations.space, obs, row), **self.keywords)
            except Exception as error:
                raise EnvError(f"The scripted player {self.name}, as {seat.name}, {explain(error)}") from error
            moves.append(self._checked(move, seat, None if masks is None else masks[row]))
        return {"action": np.stack(moves)}

    def _checked(self, move: Any, seat: Seat, mask: np.ndarray | None) -> np.ndarray:
        if objection := seat.objection(move, mask):
            raise EnvError(f"The scripted player {self.name} chose {move!r:.80} as {seat.name}, {objection}")
        actions, values = seat.actions, np.asarray(move, np.float64).ravel()
        if not actions.counts:
            return actions.from_env(values[None])[0]
        indices = (values - (actions.start if actions.discrete else actions.low)).astype(np.int64)
        return indices.reshape(()) if actions.discrete else indices


def _one_view(space: spaces.Space, obs: Tree, row: int) -> Any:
    """In the space's own form, as a tree stores a Tuple as a dict."""
    if isinstance(space, spaces.Tuple):
        return tuple(_one_view(part, obs[str(index)], row) for index, part in enumerate(space.spaces))
    if isinstance(space, spaces.Dict):
        return {key: _one_view(part, obs[key], row) for key, part in space.spaces.items()}
    return obs[row]


def as_player(given: Any, name: str, rng: np.random.Generator) -> Player:
    """`name` is for a policy. A view for collecting explores; any other form of a policy plays its best."""
    if isinstance(given, Player):
        return given
    if isinstance(given, CollectView):
        return PolicyPlayer(name, given.policy, {}, getattr(given, "collect_data", True))
    if isinstance(given, Policy):
        raise ConfigError(f"{name} is a whole policy. Give its collect_mode, which explores, or its eval_mode.")
    if isinstance(given, EvalView) or (callable(given) and isinstance(getattr(given, "policy", None), Policy)):
        return PolicyPlayer(name, given.policy, None)
    if isinstance(given, str):
        if given == "random":
            return RandomPlayer(rng)
        if ":" not in given:
            raise ConfigError(f"Unknown scripted player '{given}'. Use random, or name a function as module:name.")
        name, given = given, import_object(given)
    else:
        name = getattr(given, "__name__", name)
    if not callable(given) or inspect.isclass(given):
        raise ConfigError(
            f"{name} is a {type(given).__name__}, which cannot play. Give a policy's collect_mode or eval_mode, "
            "'random', or a function from an observation to an action."
        )
    return ScriptedPlayer(name, given, rng)
