"""Where observations hold their goals, and what reaching one pays."""

import logging
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_like.envs.adapter import layers
from ding_like.envs.masks import MASK
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Tree

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
# Goals are stored as float32, which may move a row across a threshold; and an env may set a new one after a success.
_EXCEPTIONS_ALLOWED = 0.05


def find_goal_env(env: Any) -> Any:
    """Return the outermost layer of an env that has `compute_reward`, or None."""
    stack = layers(env)
    if (inner := getattr(stack[-1], "_env", None)) is not None:  # Where a BaseEnv keeps the env that it wraps.
        stack += layers(inner)
    return next((layer for layer in stack if callable(getattr(layer, "compute_reward", None))), None)


def _is_goal_dict(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


class Goals:
    """An observation, [B, ...], is a dict with `achieved_goal` and `desired_goal`, or a vector whose halves are those.

    The reward is that of `env.compute_reward`; without an env, 1 where the two are equal and 0 elsewhere.
    """

    def __init__(self, env: Any, success_terminates: bool | None) -> None:
        self.env, self.success_terminates = env, success_terminates

    def require_fit(self, obs: Tree) -> None:
        """Refuse observations in which no goal can be replaced."""
        if not isinstance(obs, dict):
            if _is_goal_dict(getattr(self.env, "observation_space", None)):
                raise ConfigError(f"HER cannot find {DESIRED} in a flattened observation. Leave it a Dict.")
            if obs.ndim != 2 or obs.shape[1] % 2:
                raise ConfigError(
                    f"HER takes the halves of an observation for state and goal, but it has shape {obs.shape[1:]}. "
                    f"Give a vector of even length, or a Dict with {ACHIEVED} and {DESIRED}."
                )
        elif MASK in obs:
            raise ConfigError(f"HER does not support {MASK}, which may differ under another goal. Remove one of them.")
        elif not all(isinstance(obs.get(key), np.ndarray) for key in (ACHIEVED, DESIRED)):
            raise ConfigError(
                f"HER needs the arrays {ACHIEVED} and {DESIRED} in a Dict observation, which has {list(obs)}. Add them."
            )
        elif obs[ACHIEVED].shape != obs[DESIRED].shape:
            raise ConfigError(f"HER puts {ACHIEVED} in the place of {DESIRED}. Give the two the same space.")
        elif self.env is None:
            raise ConfigError(
                "HER needs the env's compute_reward(achieved_goal, desired_goal, info) for a Dict observation. Define "
                "it, and in a script pass one such env: HerRewardModel(cfg, env=...)."
            )

    @staticmethod
    def split(obs: Tree) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the achieved and the desired goals."""
        if isinstance(obs, dict):
            return obs[ACHIEVED], obs[DESIRED]
        half = obs.shape[1] // 2
        return obs[:, :half], obs[:, half:]

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self.env is None:
            return (achieved == desired).all(1).astype(np.float32)
        rows, cure = len(achieved), "It must take goals [B, ...] and return B rewards, without reading `info`."
        try:
            reward = np.asarray(self.env.compute_reward(achieved, desired, np.full(rows, {})), np.float32)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ConfigError(f"The env's compute_reward raised {type(error).__name__}: {error}. {cure}") from error
        if reward.size != rows:
            raise ConfigError(f"The env's compute_reward gave shape {reward.shape} for {rows} goals. {cure}")
        return reward.reshape(rows)

    def _is_success(self, reward: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """A success pays as much as standing right on the goal."""
        return reward >= (1 if self.env is None else self.reward(goal, goal))

    def ends_on_success(self, goal: np.ndarray) -> bool:
        if self.success_terminates is None:
            ask = getattr(self.env, "compute_terminated", None)  # Asked of one goal: it seldom takes a batch.
            self.success_terminates = ask is None or bool(np.all(ask(goal, goal, {})))
        return self.success_terminates

    def relabel(self, rows: dict[str, Tree], outcomes: Tree) -> None:
        """Aim the first rows, in place, at what `outcomes` achieved. Sets their `reward` and `terminated`."""
        goal = self.split(outcomes)[0]
        count = len(goal)
        achieved, desired = (part[:count] for part in self.split(rows["next_obs"]))
        rows["reward"][:count] = reward = self.reward(achieved, goal)
        if self.ends_on_success(goal[0]):
            terminated = rows["terminated"][:count]
            if terminated.any():
                # An ending that the old goal did not cause, such as a crash, happens under any goal.
                terminated &= ~self._is_success(self.reward(achieved, desired), desired)
            terminated |= self._is_success(reward, goal)
        desired[:] = self.split(rows["obs"])[1][:count] = goal

    def check_rewards(self, rows: dict[str, Tree]) -> None:
        """Compare with the env's own rewards: two scales for one task would be learned without any error."""
        ours, theirs = self.reward(*self.split(rows["next_obs"])), rows["reward"]
        differs = ~np.isclose(ours, theirs, rtol=1e-3, atol=1e-4)
        if differs.mean() <= _EXCEPTIONS_ALLOWED:
            return
        found = f"The env paid {theirs[differs][0]:g} for a step that HER values at {ours[differs][0]:g}."
        if self.env is None:
            raise ConfigError(
                f"{found} By default it pays 1 where an observation's halves are equal, and 0 elsewhere. For any other "
                "rule give the env compute_reward(achieved_goal, desired_goal, info), and in a script pass one such "
                "env: HerRewardModel(cfg, env=...)."
            )
        logging.getLogger("ding_like").warning(
            "%s Relabelled steps get only compute_reward, so put there whatever wrappers or middleware add.", found
        )

    def check_goals_stay(self, rows: dict[str, Tree]) -> None:
        """Sparse rewards fit any observation. But a goal that changes at each step is state, which HER would erase."""
        before, after = (self.split(rows[key])[1] for key in ("obs", "next_obs"))
        changing = (before != after).reshape(len(before), -1).any(1).mean()
        if changing <= _EXCEPTIONS_ALLOWED:
            return
        place = DESIRED if isinstance(rows["obs"], dict) else "the second half of an observation"
        found = f"HER replaces {place} with a fixed goal, but it changes in {changing:.0%} of the env's steps."
        if self.env is None:
            raise ConfigError(f"{found} Put the achieved goal first and the desired one second, or leave HER out.")
        logging.getLogger("ding_like").warning("%s Keep there only what stays the same through an episode.", found)
