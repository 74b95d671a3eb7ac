"""DI-engine's manager API for games whose players move at once."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from ding_like.envs.base_env import BaseEnvTimestep
from ding_like.envs.core.seeds import Seed, Seeds, env_seeds
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.watchdog import Watchdog
from ding_like.envs.faults import Fault, Hung, as_number, not_running, raise_fault
from ding_like.envs.games.drivers import Event, Seat, drive, read_seats
from ding_like.envs.games.manager import require_builders
from ding_like.envs.single.adapter import is_game
from ding_like.spaces import MASK, holds_mask
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness


class BattleEnvManager:
    """Steps games with simultaneous moves for `BattleSampleSerialCollector`, and resets each one when it ends.

    Each function in `env_fn` builds one game, which runs in this process. A game has one of two forms:

    - A PettingZoo parallel game. An illegal discrete move in it is an error.
    - An env in DI-engine's form. `reset()` returns a list of observations, and `step(actions)` returns a timestep whose
      fields are lists by player. `done` is one shared flag or a list. Each final info has `eval_episode_return`.
    """

    def __init__(self, env_fn: Sequence[Callable[[], Any]], cfg: Mapping[str, object] | None = None) -> None:
        require_builders(self, env_fn)
        self._env_fn, self.env_num = list(env_fn), len(env_fn)
        self.settings, episode_num = read_settings(cfg)
        if episode_num != math.inf:
            raise ConfigError("A game is always reset when it ends. Remove env.manager.episode_num.")
        self._watch = Watchdog(self.settings)
        self._envs: list[Any] = []
        self._seeds: dict[int, int] = {}
        self._dynamic_seed = True
        self._ready: dict[int, Any] = {}
        self.seats: list[Seat] | None = None
        """Known once a PettingZoo game is launched."""

    @property
    def ready_obs(self) -> dict[int, Any]:
        """The observations, by env id and then by player. A player who is not in the game has None."""
        return dict(self._ready)

    def seed(self, seed: Seed, dynamic_seed: bool | None = None) -> None:
        """Seed the games at their next `reset`. With `dynamic_seed=False`, every episode uses the same seed."""
        self._seeds |= env_seeds(seed, self.env_num)
        self._dynamic_seed = self._dynamic_seed if dynamic_seed is None else dynamic_seed

    def launch(self) -> None:
        """Build and reset the games, unless they are already running."""
        if not self._envs:
            self.reset()

    def reset(self) -> None:
        """Restart all games."""
        self._envs = self._envs or [
            self._call(index, "constructor", self._build, build) for index, build in enumerate(self._env_fn)
        ]
        for index, env in enumerate(self._envs):
            if index in self._seeds:
                seed = self._seeds.pop(index)
                env.seed(seed) if self._dynamic_seed else env.seed(seed, False)
            self._ready[index] = self._call(index, "reset", env.reset)

    def _build(self, build: Callable[[], Any]) -> Any:
        if not is_game(env := build()):
            return env
        if self.seats is None:
            with isolated_randomness(0):
                seats, turn_based, _ = read_seats(build)
            if turn_based:
                raise ConfigError("This game's players move in turn. Use GameManager, with the BattleCollector.")
            self.seats = seats
        return _AsLists(env, self.seats)

    def step(self, actions: Mapping[int, Sequence[Any]]) -> dict[int, BaseEnvTimestep]:
        """Play the actions, given by env id and then by player. Return a timestep for each env id."""
        if not self._envs:
            raise not_running(False)
        timesteps = {}
        for index, moves in actions.items():
            timestep = BaseEnvTimestep(*self._call(index, "step", self._envs[index].step, list(moves)))
            left = np.broadcast_to(timestep.done, len(timestep.obs))
            if left.all():  # The reset may write into the arrays of the final observations.
                timestep = timestep._replace(obs=copy.deepcopy(timestep.obs))
                self._ready[index] = self._call(index, "reset", self._envs[index].reset)
            else:
                self._ready[index] = [None if gone else obs for obs, gone in zip(timestep.obs, left, strict=True)]
            timesteps[index] = timestep
        return timesteps

    def _call(self, index: int, phase: str, function: Callable[..., Any], *arguments: object) -> Any:
        watch = self._watch
        watch.start()
        try:
            watch.begin(index, phase)
            return function(*arguments)
        except (Exception, Hung) as error:
            raise_fault(error, f"Game {index}, in {phase},", phase, watch.timeouts[phase])
        finally:
            watch.call = None

    def close(self) -> None:
        """Close all games."""
        envs, self._envs, self._ready = self._envs, [], {}
        for index, env in enumerate(envs):
            self._watch.close(partial(methodcaller("close"), env), f"Game {index}", index)
        self._watch.stop()


class _AsLists:
    """A parallel game in DI-engine's form. `done` is a list while only some players have left."""

    def __init__(self, game: object, seats: list[Seat]) -> None:
        self._driver, self._seats = drive(game), seats
        self._seeds = Seeds(1)

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seeds.set([seed], dynamic_seed)

    def reset(self) -> list[Any]:
        self._returns = [0.0] * len(self._seats)
        self._infos: list[dict[str, Any]] = [{} for _ in self._seats]
        self._left: set[int] = set()
        return self._read(self._driver.reset(self._seeds.next(0) if self._seeds.given else None)).obs

    def step(self, actions: list[Any]) -> BaseEnvTimestep:
        return self._read(self._driver.step([self._move(each, actions[each]) for each in self._driver.movers]))

    def _move(self, number: int, action: object) -> Any:
        seat = self._seats[number]
        if seat.actions.counts:  # Beyond a Box's bounds, it is for the game to clip.
            mask = np.asarray(self._views[number][MASK]) if holds_mask(seat.observations.space) else None
            if objection := seat.objection(action, mask):
                raise Fault(f"was sent {action!r:.80} by policy {number}, as {seat.name}, {objection}")
        move = np.array(action, seat.actions.space.dtype).reshape(seat.actions.space.shape)
        return move if move.ndim else move.item()

    def _read(self, events: list[Event]) -> BaseEnvTimestep:
        views: list[Any] = [None] * len(self._seats)
        rewards = np.zeros((len(self._seats), 1), np.float32)
        for number, obs, reward, terminated, truncated, info in events:
            seat = self._seats[number]
            views[number] = seat.joined(obs, info, terminated or truncated, self._driver, number) if seat.mask else obs
            rewards[number] = paid = as_number(reward, f"reward for {seat.name}")
            self._returns[number] += paid
            if terminated or truncated:
                self._left.add(number)
            self._infos[number] = dict(info) | {"TimeLimit.truncated": bool(truncated and not terminated)}
        self._views = views
        # A player that has yet to join is not done.
        left = [number in self._left or not self._driver.movers for number in range(len(self._seats))]
        infos: Any = [
            info | {"eval_episode_return": total} if gone else info
            for info, total, gone in zip(self._infos, self._returns, left, strict=True)
        ]
        done: Any = left if any(left) and not all(left) else all(left)
        return BaseEnvTimestep(views, rewards, done, infos)

    def close(self) -> None:
        self._driver.close()
