"""What random play shows of an env's values and episodes."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from gymnasium.envs.registration import EnvSpec

from ding_like.envs.core.step import EnvStep
from ding_like.envs.single.adapter import every_layer
from ding_like.policy.preprocessing import Preprocessor
from ding_like.spaces import Field
from ding_like.tools.inspecting.findings import Finding
from ding_like.tools.inspecting.player import Player
from ding_like.utils.tree import tree_leaves

# Far from 1, so that an env which merely gains from normalising, such as MountainCar, is left in peace.
LARGE_OBSERVATION, TINY_OBSERVATION, LARGE_REWARD = 100.0, 1e-3, 1000.0
_ROUNDING = 1e-6


class _Column:
    """Statistics for each entry of one leaf of the observation."""

    def __init__(self, field: Field, seat: str, is_scalable: bool) -> None:
        self.box = field.space if isinstance(field.space, spaces.Box) else None
        self.is_scalable = is_scalable
        self._name = f"{seat}'s {field.name}" if seat else field.name
        self.low, self.high = np.full(field.shape, np.inf), np.full(field.shape, -np.inf)
        self.squares, self.rows = np.zeros(field.shape), 0
        self.rises, self.falls = np.ones(field.shape, bool), np.ones(field.shape, bool)

    def see(self, rows: np.ndarray) -> None:
        if len(rows):
            self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
            self.rows += len(rows)
            if self.is_scalable:
                self.squares += np.square(rows, dtype=np.float64).sum(0)

    def see_change(self, before: np.ndarray, after: np.ndarray) -> None:
        self.rises &= (after > before).all(0)
        self.falls &= (after < before).all(0)

    def worst(self, badness: np.ndarray) -> tuple[Any, str]:
        """Return the index of the entry with the most `badness`, and words for it and its range."""
        index = np.unravel_index(badness.argmax(), badness.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        others = f" (the worst of {count:,} entries)" if (count := np.count_nonzero(badness > 0)) > 1 else ""
        return index, f"{self._name}{place}{others} ran from {self.low[index]:.6g} to {self.high[index]:.6g}"


class Survey:
    """Plays until each env has taken `steps` steps, or `seconds` have passed."""

    def __init__(self) -> None:
        self.steps = 0
        self.traces: list[tuple[bytes, bytes]] = []
        self.lengths: list[int] = []
        self._was_truncated, self._reward_sizes, self._rewards = False, 0.0, 0

    def play(self, player: Player, steps: int, seconds: float) -> None:
        self._columns = [
            [
                _Column(field, side.name, leaf.moments is not None)
                for field, leaf in zip(
                    tree_leaves(side.observations.fields),
                    tree_leaves(Preprocessor(side.observations, normalise=True).tree),
                    strict=True,
                )
            ]
            for side in player.sides
        ]
        self.traces.append(player.trace())
        deadline = time.monotonic() + seconds
        while not self.steps or (self.steps < steps and time.monotonic() < deadline):
            before = player.views()
            step = player.step()
            self._record(player, before, step)
        self._is_game, self._limit = player.games is not None, player.envs.max_episode_steps
        self._running = int(player.envs.episode_steps.max())

    def _record(self, player: Player, before: list[Any], step: EnvStep) -> None:
        self.steps += 1
        self.traces.append(player.trace(step))
        self.lengths += [episode.length for episode in step.episodes]
        self._was_truncated |= bool(step.truncated.any())
        self._reward_sizes += float(np.abs(step.reward, dtype=np.float64).sum())
        self._rewards += step.reward.size
        for columns, view in zip(self._columns, before, strict=True):
            for column, leaf in zip(columns, tree_leaves(view), strict=True):
                column.see(leaf)
        if player.games is not None:
            return
        ended = step.terminated | step.truncated
        for column, old, new in zip(self._columns[0], tree_leaves(before[0]), tree_leaves(step.next_obs), strict=True):
            column.see(new[ended])
            column.see_change(old[~ended], new[~ended])

    def _boxes(self) -> list[tuple[_Column, spaces.Box]]:
        columns = (column for side in self._columns for column in side)
        return [(column, column.box) for column in columns if column.rows and column.box is not None]

    def bounds(self) -> Iterator[Finding]:
        """The managers have refused wrong shapes and discrete values already."""
        for column, box in self._boxes():
            low, high = box.low.astype(np.float64), box.high.astype(np.float64)
            slack = _ROUNDING * np.maximum(np.abs(column.low), np.abs(column.high))  # Floats are stored as float32.
            if ((excess := np.maximum(low - column.low, column.high - high) - slack) > 0).any():
                index, words = column.worst(excess)
                yield Finding(
                    "spaces",
                    "fault",
                    f"{words}, but its space allows {low[index]:.6g} to {high[index]:.6g}.",
                    "If those values are right, widen the Box. If not, fix or clip them in the env.",
                )

    def observation_scale(self) -> Iterator[Finding]:
        hint = "Set policy.obs_norm=true, or bring the values near 1 in the env."
        for column, box in (each for each in self._boxes() if each[0].is_scalable):
            if ((excess := np.sqrt(column.squares / column.rows) - LARGE_OBSERVATION) > 0).any():
                image = " Give an image as uint8, from 0 to 255." if len(box.shape) > 1 else ""
                message = f"{column.worst(excess)[1]}. Inputs so large saturate a network."
                yield Finding("scale", "warning", message, hint + image)
            size = np.maximum(np.abs(column.low), np.abs(column.high))
            varies = column.high - column.low > 1e-9  # Less is a simulator's rounding.
            if (tiny := varies & (size < TINY_OBSERVATION)).any():
                message = f"{column.worst(tiny)[1]}. A network barely notices inputs so small."
                yield Finding("scale", "warning", message, hint)

    def reward_scale(self) -> Iterator[Finding]:
        if (size := self._reward_sizes / self._rewards) > LARGE_REWARD:
            message = f"A reward's mean size is {size:.3g}. A critic is slow to reach values so large."
            yield Finding("scale", "warning", message, "Set policy.reward_norm=true, or divide them in the env.")

    def time_limit(self, player: Player) -> Finding:
        longest = max(self.lengths, default=0)
        hint = "Truncate it after some number of moves." if self._is_game else "Set env.kwargs.max_episode_steps."
        if self._ends_on_a_hidden_clock():
            return Finding(
                "time limit",
                "warning",
                f"All {len(self.lengths):,} episodes terminated at step {longest:,}, and no entry of the observation "
                "counts the steps. Values are not bootstrapped there, so the last states seem to be worth nothing.",
                "If time ran out, return truncated in place of terminated. If the deadline is part of the task, "
                "observe the time that is left.",
            )
        if self._limit and (reached := max(longest, self._running)) > self._limit:
            message = f"The env declares a limit of {self._limit:,} steps, but an episode ran for {reached:,}."
            return Finding("time limit", "fault", message, f"Return truncated at that step. {hint}")
        if self._limit:
            return Finding("time limit", "ok", f"Episodes are cut at {self._limit:,} steps.")
        if self._was_truncated or (not self._is_game and _has_frame_limit(player.envs.env_ref)):
            return Finding("time limit", "ok", "The env cuts its episodes itself.")
        if self._running > max(longest, self.steps // 2):
            message = (
                f"None is declared, and an episode was still running after {self._running:,} steps. Without an end, "
                "no return is logged and the start is seen only once."
            )
            return Finding("time limit", "warning", message, f"{hint} If it does end later, raise --steps.")
        message = f"None is declared, but random play ended its episodes within {longest:,} steps."
        return Finding("time limit", "ok", f"{message} Add one if a policy could play for ever.")

    def _ends_on_a_hidden_clock(self) -> bool:
        if self._is_game or self._was_truncated or len(self.lengths) < 4 or len(set(self.lengths)) > 1:
            return False
        has_clock = any((column.rises | column.falls).any() for column in self._columns[0])
        return self.lengths[0] >= 10 and not has_clock  # A short task's few stages need no counter.


def _has_frame_limit(env: object) -> bool:
    """ALE keeps its limit in the emulator, in frames."""
    specs = (layer.spec for layer in every_layer(env) if isinstance(layer, Env))
    return any(isinstance(spec, EnvSpec) and spec.kwargs.get("max_num_frames_per_episode") for spec in specs)
