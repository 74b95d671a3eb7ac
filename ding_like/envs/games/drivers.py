"""One way to step a PettingZoo game, whether its players move in turn or at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from ding_like.envs.faults import Fault
from ding_like.envs.single.adapter import every_layer, is_game, simulator_of
from ding_like.envs.single.description import Description, describe_env
from ding_like.envs.single.masks import (
    MaskSource,
    flat_mask,
    key_in,
    masked_space,
    owner_of,
    read_attribute,
    source_in_layers,
    source_in_space,
)
from ding_like.spaces import MASK, ActionSpec, ObservationLayout, array_spec, holds_mask
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods

Event = tuple[int, Any, Any, bool, bool, Any]
"""A seat that is to move or has just left: its index, its own view, its reward since it last moved, whether it
terminated or was truncated, and its info."""

# These guard against illegal moves and calls out of order, which no player here makes. They double a step's time.
_GUARDS = frozenset({"OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper"})


class Seat(NamedTuple):
    name: str
    observations: ObservationLayout
    actions: ActionSpec
    mask: MaskSource | None
    """Where the mask is, if it has to be moved into the observation."""

    def joined(self, obs: Any, info: Mapping[str, Any], has_left: bool, game: "Driver", number: int) -> dict[str, Any]:
        assert self.mask is not None
        place, name = self.mask
        holder = info if place == "info" else obs if place == "observation" else None
        if holder is not None and name in holder:
            mask = holder[name]
        elif has_left:
            mask = [0] * self.actions.size
        elif place == "attribute":
            mask = game.mask_of(number, name)
        else:
            raise Fault(f"gave {self.name} an info without '{name}'. Give it at every turn, or at none.")
        return {"observation": obs, MASK: flat_mask(mask, self.actions.space) if self.actions.shape else mask}

    def objection(self, move: object, mask: np.ndarray | None) -> str | None:
        """Return what is wrong with a move in the game's units, if anything, as the end of a sentence."""
        actions = self.actions
        try:
            values = np.asarray(move, np.float64).reshape(actions.entries)
        except (TypeError, ValueError):
            values = np.full(actions.entries, np.nan)
        if not actions.contains(values[None])[0]:
            return f"which is not in {actions.space}."
        if mask is not None and not actions.is_legal(values[None], mask[None])[0]:
            return f"which is illegal there. Choose where obs['{MASK}'] is 1: it is {mask.tolist()}."
        return None


class Driver(ABC):
    """`movers` are the seats that must move next. The game is over when there are none."""

    turn_based: bool

    def __init__(self, game: Any) -> None:
        self.game, self.agents = game, list(game.possible_agents)
        self.simulator = simulator_of(game)
        self._seat_of = {agent: seat for seat, agent in enumerate(self.agents)}
        self.movers: list[int] = []
        self._mask_owner: tuple[Any, bool] | None = None

    @abstractmethod
    def reset(self, seed: int | None) -> list[Event]: ...

    @abstractmethod
    def step(self, actions: list[Any]) -> list[Event]:
        """Take one action for each of the `movers`."""

    def unseen_rewards(self) -> dict[int, Any]:
        """Return, by seat, what was paid but no event has shown yet."""
        return {}

    def mask_of(self, seat: int, name: str) -> Any:
        """Ask a method or an attribute of the game, which may be by player."""
        agent = self.agents[seat]
        if self._mask_owner is None:
            stack = every_layer(self.game)
            by_player = owner_of(stack, name, (agent,))
            self._mask_owner = (by_player or owner_of(stack, name))[0], bool(by_player)
        layer, takes_player = self._mask_owner
        mask = read_attribute(layer, name, *[agent] * takes_player)
        return mask[agent] if isinstance(mask, Mapping) else mask

    def close(self) -> None:
        self.game.close()

    def _seat(self, agent: object) -> int:
        if agent not in self._seat_of:
            raise Fault(f"names the player {agent!r}, who is not among its possible_agents. List every player there.")
        return self._seat_of[agent]


class _InTurn(Driver):
    turn_based = True

    def reset(self, seed: int | None) -> list[Event]:
        self.game.reset(seed=seed)
        self._unpaid: set[int] = set()
        return self._until_a_move()

    def step(self, actions: list[Any]) -> list[Event]:
        self._unpaid.add(self.movers[0])
        self.game.step(actions[0])
        return self._until_a_move()

    def unseen_rewards(self) -> dict[int, Any]:
        gathered = getattr(self.game, "_cumulative_rewards", {})
        waiting = {self._seat(agent) for agent in self.game.agents} - set(self.movers)
        return {seat: gathered.get(self.agents[seat], 0) for seat in waiting}

    def _until_a_move(self) -> list[Event]:
        """Give each player that has left its last turn, on which it sees its reward."""
        game, events = self.game, list[Event]()
        while game.agents:
            seat = self._seat(game.agent_selection)
            obs, reward, terminated, truncated, info = game.last()
            if events and any(seat == earlier[0] for earlier in events):
                raise Fault(
                    f"keeps {self.agents[seat]} after its last turn. For a player that has left, step(None) must call "
                    "self._was_dead_step(action)."
                )
            events.append((seat, obs, reward, terminated, truncated, info))
            self._unpaid.discard(seat)
            if not (terminated or truncated):
                self.movers = [seat]
                return events
            game.step(None)
        if self._unpaid:
            raise Fault(
                f"ended without a last turn for {self.agents[min(self._unpaid)]}, who never saw its reward. Set every "
                "player's entry in `terminations`, and leave it to _was_dead_step to remove them from `agents`."
            )
        self.movers = []
        return events


class _AtOnce(Driver):
    turn_based = False

    def reset(self, seed: int | None) -> list[Event]:
        result = self.game.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise Fault("must return (observations, infos) from reset, each a dict by player.")
        (obs, infos), agents = result, self.agents
        self.movers = sorted(map(self._seat, self.game.agents))
        return [(seat, obs[agents[seat]], 0.0, False, False, infos.get(agents[seat], {})) for seat in self.movers]

    def step(self, actions: list[Any]) -> list[Event]:
        moved, agents = self.movers, self.agents
        obs, rewards, terminations, truncations, infos = self.game.step(
            {agents[seat]: action for seat, action in zip(moved, actions, strict=True)}
        )
        present, events, self.movers = self.game.agents, [], []
        for seat, agent in enumerate(agents):
            terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
            if terminated or truncated or agent not in present:
                if seat not in moved:
                    if rewards.get(agent):
                        raise Fault(
                            f"paid {agent} though it is not playing, so no move could earn that. Keep it in the game "
                            "until its last reward, with a mask that allows only passing."
                        )
                    continue
                if not (terminated or truncated):
                    raise Fault(f"removed {agent} from `agents`, but neither terminated nor truncated it.")
            else:
                self.movers.append(seat)
            reward = rewards[agent] if seat in moved else rewards.get(agent, 0.0)
            view = obs.get(agent) if terminated else obs[agent]
            events.append((seat, view, reward, terminated, truncated, infos.get(agent, {})))
        return events


def drive(game: Any) -> Driver:
    if not is_game(game):
        raise ConfigError(
            f"{type(game).__name__} is not a game for several players. Give a PettingZoo AECEnv or ParallelEnv with "
            "possible_agents; for an env with one player, set league=null."
        )
    while type(game).__name__ in _GUARDS and type(game).__module__.startswith("pettingzoo."):
        game = game.env
    return _InTurn(game) if has_methods(game, "last") else _AtOnce(game)


def read_seats(build: Callable[[], Any], use_mask: bool = True) -> tuple[list[Seat], bool, Description]:
    """Return the seats of a game that is built and closed for the purpose, whether they move in turn, and its
    description."""
    with closing(drive(build())) as driver:
        description = describe_env(every_layer(driver.game), None)
        if len(names := [str(agent) for agent in driver.agents]) < 2 or len(set(names)) < len(names):
            raise ConfigError(f"The game's possible_agents are {driver.agents}. It needs two or more, all different.")
        infos, stack = [info for *_, info in driver.reset(0)], every_layer(driver.game)
        method = source_in_layers(stack, (driver.agents[0],)) or source_in_layers(stack)
        seats = []
        for name, agent in zip(names, driver.agents, strict=True):
            observed = driver.game.observation_space(agent)
            actions = array_spec(driver.game.action_space(agent), "A game")
            source = None
            if use_mask and actions.counts and not holds_mask(observed):
                key = next(filter(None, (key_in(info, actions.space) for info in infos)), None)
                source = MaskSource("info", key) if key else method or source_in_space(observed, actions.space)
            layout = ObservationLayout(masked_space(observed, actions.space) if source else observed)
            seats.append(Seat(name, layout, actions, source))
        return seats, driver.turn_based, description
