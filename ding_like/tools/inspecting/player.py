"""Random legal play through the manager that training would use, for an env or a game."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from ding_like.config.tree import CompleteConfig, ConfigTree
from ding_like.envs import GameManager, VecEnv
from ding_like.envs.core.step import EnvStep
from ding_like.recipes.base import recipe_for
from ding_like.spaces import MASK, ActionSpec, ObservationLayout, has_mask
from ding_like.utils.streams import isolated_randomness, random_stream
from ding_like.utils.tree import tree_leaves, tree_map

ENV_NUM = 2  # A second env shows what the instances share.


class Side(NamedTuple):
    """An env's one player, whose name is empty, or a game's seat."""

    name: str
    observations: ObservationLayout
    actions: ActionSpec


class Player:
    """A snapshot of it holds what a collector's would: the envs, and the stream of actions."""

    state = ("envs", "rng")

    def __init__(self, envs: VecEnv, seed: int) -> None:
        self.envs, self.rng = envs, random_stream(seed, "check", "actions")
        self.games = envs if isinstance(envs, GameManager) else None
        envs.seed(seed)
        envs.launch()
        if self.games is not None:
            self.sides = [Side(seat.name, seat.observations, seat.actions) for seat in self.games.seats]
        else:
            self.sides = [Side("", envs.observation_layout, envs.action_layout)]

    def views(self) -> list[Any]:
        """Return for each side the observations, [B, ...], of the envs in which it is to move."""
        seen: Any = self.envs.observations
        if self.games is None:
            return [seen]
        movers = zip(self.sides, self.games.to_move.T, strict=True)
        return [tree_map(lambda leaf, rows=rows: leaf[rows], seen[side.name]) for side, rows in movers]

    def step(self) -> EnvStep:
        actions = {}
        for place, (side, view) in enumerate(zip(self.sides, self.views(), strict=True)):
            chosen: Any = side.actions.sample(self.rng, self.envs.env_num)
            if has_mask(side.observations, side.actions) and len(mask := view[MASK]):
                rows = ... if self.games is None else self.games.to_move[:, place]
                chosen[rows] = side.actions.sample(self.rng, len(mask), mask)
            actions[side.name] = chosen
        return self.envs.advance(actions[""] if self.games is None else actions)

    def trace(self, step: EnvStep | None = None) -> tuple[bytes, bytes]:
        """Return digests of what a step gave, and of the observations after it, which a reset may have replaced."""
        return _digest([] if step is None else step[:4]), _digest([self.envs.observations])


def _digest(trees: Iterable[object]) -> bytes:
    digest = hashlib.blake2b(digest_size=8)
    for leaf in (leaf for tree in trees for leaf in tree_leaves(tree)):
        digest.update(leaf.tobytes())
    return digest.digest()


@contextmanager
def playing(cfg: CompleteConfig, global_seed: int) -> Iterator[Player]:
    """Build the collector's envs anew. Only an env that draws from the global generators notices `global_seed`."""
    section = ConfigTree({**cfg.env, "collector_env_num": ENV_NUM})
    with isolated_randomness(global_seed), closing(recipe_for(cfg).create_envs(section, "collector")) as envs:
        yield Player(envs, cfg.seed)
