"""Where observations hold their goals, and the reward for reaching one."""

from typing import Any

import numpy as np
from gymnasium import RewardWrapper, spaces

from ding_like.envs.single.adapter import as_gymnasium_env, layers, spaces_of
from ding_like.reward_model.goal_info import as_columns, as_rows, entries_read, stored_info
from ding_like.spaces import MASK, ObservationLayout, action_spec
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import ArrayTree, Columns, tree_map

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_OCCASIONAL = 0.05  # Of the rows.
_BATCHES = "It must take goals [B, ...] and return B rewards."


def find_goal_env(env: object) -> object:
    """Return `env` if it has `compute_reward` or a reward wrapper, and else None."""
    rule, wrappers = _reward_layers(env)
    return env if rule is not None or wrappers else None


def _reward_layers(env: object) -> tuple[Any, list[RewardWrapper]]:
    """Return the outermost layer with `compute_reward`, or None, and the reward wrappers around it, inside out."""
    stack = layers(env)
    wrappers: list[RewardWrapper] = []
    if (inner := getattr(stack[-1], "_env", None)) is not None:  # Where a BaseEnv keeps the env that it wraps.
        stack += layers(inner)
    for layer in stack:
        if has_methods(layer, "compute_reward"):
            return layer, wrappers[::-1]
        if isinstance(layer, RewardWrapper):
            wrappers.append(layer)
    return None, wrappers[::-1]


def _is_goal_dict(space: object) -> bool:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


class Goals:
    """An observation, [B, ...], is a dict with `achieved_goal` and `desired_goal`, or a vector whose halves are those.

    The reward is that of `env.compute_reward`, or without that 1 where the two are equal and 0 elsewhere. The env's
    reward wrappers then apply.
    """

    def __init__(self, env: object, success_terminates: bool | None, extra_reward: str | None) -> None:
        self.env, self.wrappers = _reward_layers(env)
        self.success_terminates, self.extra_reward = success_terminates, extra_reward
        self._outermost, self._info_forms = env, [as_rows, as_columns]

    def info_to_store(self) -> dict[str, tuple[int, ...]]:
        """Return the entries of `info` that the env's rules read, by shape. If any are, this steps the env once."""
        if self.env is None or any(space is None for space in spaces_of(self._outermost)):
            return {}
        rules = [
            getattr(self.env, name) for name in ("compute_reward", "compute_terminated") if has_methods(self.env, name)
        ]
        env = as_gymnasium_env(self._outermost)
        try:
            layout, actions = ObservationLayout(env.observation_space), action_spec(env.action_space)
            self.require_fit(blank := tree_map(np.zeros_like, layout.empty(1)))
        except ConfigError:  # A script's env may be there for its rule alone.
            return {}
        with isolated_randomness(0):
            achieved, desired = self.split(blank)
            if not entries_read(rules, achieved[0], desired[0], {}):
                return {}
            env.reset(seed=0)
            obs, *_, info = env.step(actions.to_env(actions.sample(np.random.default_rng(0), 1))[0])
            achieved, desired = self.split(layout.stack([obs]))
            return entries_read(rules, achieved[0], desired[0], info or {})

    def require_fit(self, obs: ArrayTree) -> None:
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
    def split(obs: ArrayTree) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the achieved and the desired goals."""
        if isinstance(obs, dict):
            return obs[ACHIEVED], obs[DESIRED]
        half = obs.shape[1] // 2
        return obs[:, :half], obs[:, half:]

    def reward(self, achieved: np.ndarray, desired: np.ndarray, info: Columns | None = None) -> np.ndarray:
        """`info` is what `stored_info` gives for these rows."""
        if self.env is None:
            return (achieved == desired).all(1).astype(np.float32)
        rows, errors, info = len(achieved), [], info or {}
        for form in self._info_forms:
            try:
                reward = np.asarray(self.env.compute_reward(achieved, desired, form(info, rows)), np.float32)
            except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
                errors.append(error)
                continue
            if reward.size == rows:
                self._info_forms = [form]
                return reward.reshape(rows)
            if not errors:
                raise ConfigError(f"The env's compute_reward gave shape {reward.shape} for {rows} goals. {_BATCHES}")
        cause = next((each for each in errors if isinstance(each, KeyError)), errors[0])
        raise ConfigError(
            f"The env's compute_reward raised {type(cause).__name__}: {cause}. {_BATCHES} Its `info` has the numbers "
            f"that were stored, as floats: {', '.join(info) or 'none'}. To store another, add it to env.info_keys."
        ) from cause

    def wrapped(self, reward: np.ndarray) -> np.ndarray:
        """Return what the env's reward wrappers make of these rewards."""
        if not self.wrappers:
            return reward
        distinct, places = np.unique(reward, return_inverse=True)
        values = distinct.tolist()
        for wrapper in self.wrappers:
            try:
                values = [float(wrapper.reward(value)) for value in values]
            except (AttributeError, KeyError, IndexError, TypeError) as error:
                raise ConfigError(
                    f"HER calls {type(wrapper).__name__}.reward on an idle copy of the env, where it raised "
                    f"{type(error).__name__}: {error}. Move state-dependent reward into a plain Wrapper's step."
                ) from error
        return np.array(values, np.float32)[places]

    def _is_success(self, reward: np.ndarray, goal: np.ndarray, info: Columns) -> np.ndarray:
        """A step succeeds if its reward is as high as that of being exactly on the goal."""
        return reward >= (1 if self.env is None else self.reward(goal, goal, info))

    def ends_on_success(self, goal: np.ndarray, info: Columns) -> bool:
        if self.success_terminates is None:
            rule = getattr(self.env, "compute_terminated", None)  # Called on one goal: it seldom takes a batch.
            first = as_rows({key: column[:1] for key, column in info.items()}, 1)[0]
            self.success_terminates = rule is None or bool(np.all(rule(goal, goal, first)))
        return self.success_terminates

    def relabel(self, rows: Columns, outcomes: ArrayTree) -> None:
        """Give the first rows the goals that `outcomes` achieved, with their `reward` and `terminated`, in place."""
        goal = self.split(outcomes)[0]
        count = len(goal)
        info = stored_info(rows, slice(count))
        achieved, desired = (part[:count] for part in self.split(rows["next_obs"]))
        rows["reward"][:count] = self.wrapped(reward := self.reward(achieved, goal, info))
        if self.ends_on_success(goal[0], info):
            terminated = rows["terminated"][:count]
            if terminated.any():
                # An ending that the old goal did not cause, such as a crash, happens under any goal.
                terminated &= ~self._is_success(self.reward(achieved, desired, info), desired, info)
            terminated |= self._is_success(reward, goal, info)
        desired[:] = self.split(rows["obs"])[1][:count] = goal

    def extra_rewards(self, rows: Columns, is_first: bool) -> np.ndarray:
        """Return each row's reward beyond its goal's. Refuse such an extra reward if it may depend on the goal.

        Two scales for one task would be learned without any error. An occasional reward away from the goal, as for
        a crash, is the only kind that can safely be taken to be the same under any goal.
        """
        (achieved, desired), logged, info = self.split(rows["next_obs"]), rows["reward"], stored_info(rows)
        computed = self.wrapped(reward := self.reward(achieved, desired, info))
        if np.array_equal(computed, logged):
            return np.zeros_like(logged)
        differs = ~_are_close(computed, logged)
        if differs.any():
            # An env may set a new goal in the step that reaches the old one.
            for goal in (desired, self.split(rows["obs"])[1]):
                for place in _roundings(achieved, goal):
                    differs &= ~_are_close(self.wrapped(self.reward(place, goal, info)), logged)
        if self.extra_reward is None and differs.any():
            is_usual = is_first and differs.mean() > _OCCASIONAL
            if (unclear := differs & (is_usual | self._is_success(reward, desired, info))).any():
                self._refuse_reward(logged[unclear][0], computed[unclear][0])
        return np.where(differs, logged - computed, 0)

    def _refuse_reward(self, logged: float, computed: float) -> None:
        rule = "1 where an observation's halves are equal, and 0 elsewhere" if self.env is None else "compute_reward"
        raise ConfigError(
            f"The env paid {logged:g} for a step that HER values at {computed:g}, so relabelled steps would be on "
            f"another scale. HER pays {rule}, through the env's RewardWrappers. Put all reward that depends on the "
            "goal into the env's compute_reward(achieved_goal, desired_goal, info), and in a script pass one env with "
            "its wrappers: HerRewardModel(cfg, env=...). Or set policy.other.her.extra_reward: 'keep' adds the "
            "difference under any goal, as suits a cost of acting, and 'drop' learns from HER's rewards alone."
        )

    def check_goals_stay(self, rows: Columns) -> None:
        """Sparse rewards fit any observation. But a goal that changes at each step is state, which HER would erase."""
        before, after = (self.split(rows[key])[1] for key in ("obs", "next_obs"))
        changing = (before != after).reshape(len(before), -1).any(1).mean()
        # An env that names its goals may well set new ones often.
        if changing > (_OCCASIONAL if self.env is None else 0.5):
            is_dict = isinstance(rows["obs"], dict)
            place = DESIRED if is_dict else "the second half of an observation"
            hint = "Keep only the goal there" if is_dict else "Put the achieved goal first and the desired one second"
            raise ConfigError(
                f"HER replaces {place} with a fixed goal, but it changes in {changing:.0%} of the env's steps. "
                f"{hint}, or leave HER out."
            )


def _are_close(computed: np.ndarray, logged: np.ndarray) -> np.ndarray:
    return np.isclose(computed, logged, rtol=1e-3, atol=1e-4)


def _roundings(achieved: np.ndarray, goal: np.ndarray) -> list[np.ndarray]:
    """Goals are stored as float32, which may have moved a row across a threshold."""
    if achieved.dtype.kind != "f":
        return [achieved]
    towards = np.sign(goal - achieved) * 4 * np.spacing(np.maximum(np.abs(achieved), np.abs(goal)))
    return [achieved, achieved + towards, achieved - towards]
