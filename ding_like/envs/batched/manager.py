"""The manager of a `BatchedEnv`: all that is not part of its pure step, such as noise and checks of values."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn, Self

import gymnasium
import numpy as np
import torch
from torch import Tensor

from ding_like.envs.batched.masks import with_batched_mask
from ding_like.envs.batched.step import BatchedStep, Carry, Lost, Outcome
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.checks import as_mask, checked_rewards, one_for_each, same_arrays, to_numpy
from ding_like.envs.core.measures import entry_of, keys_in, success_in
from ding_like.envs.core.step import Array, EnvStep, Episode
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.faults import Fault, invalid_observation
from ding_like.envs.single.description import EnvInfo, describe_env
from ding_like.spaces import Field, as_gymnasium_space
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.objects import has_methods
from ding_like.utils.state import State
from ding_like.utils.tree import ArrayTree, Columns, Tree, tree_leaves, tree_map


class _LedgerFields(NamedTuple):
    episode_ids: np.ndarray
    episode_steps: np.ndarray
    time: np.ndarray
    env: np.ndarray
    return_: np.ndarray
    length: np.ndarray


class Ledger(_LedgerFields):
    """The episodes of T steps: two columns [T, N], then one entry for each episode that ended, in time order."""

    episodes: list[Episode]
    """The same episodes, with their last infos and measures."""
    extras: dict[str, np.ndarray]
    """A column [T, N] for each of the manager's `extras`."""


class BatchedEnvManager(VecEnv[np.ndarray]):
    """Steps `env_num` copies of a `BatchedEnv`.

    A loop that stays on the device can replace T calls of `advance`, with the same results:

    1. Get the random numbers from `draw_noise(T)`.
    2. Starting from `carry`, call `pure_step` T times.
    3. Pass the last carry and the stacked outcomes to `commit`.
    """

    kind, _saved_counters = "batched", ("lengths",)
    survives_faults = False
    pure_step: BatchedStep
    """`pure_step(carry, action, noise, active=None)` returns the next carry and the step's outcome.

    It scales the actions, applies the time limit and resets envs. It reads no tensor values, so it can be traced.
    The outcome has `next_obs`, `reward`, `terminated`, `truncated`, `length` and `return`. If `observe` returns wider
    integers than its space, the outcome also has `lost`, which `commit` checks.
    """

    def __init__(
        self, env: BatchedEnv, env_num: int, cfg: Mapping[str, object] | None = None, use_mask: bool = True
    ) -> None:
        super().__init__(env_num, cfg)
        _check_members(env)
        self._given, self.env = env, with_batched_mask(env) if use_mask else env
        self.pure_step = BatchedStep(self.env)
        self._carry: Carry = {}
        self._rewind()

    @property
    def env_ref(self) -> BatchedEnv:
        return self._given

    @property
    def carry(self) -> Carry:
        """A dict of the envs' `state`, `obs`, `length` and `return`, as arrays of the env's backend."""
        # A compiled loop leaves arrays here, which become tensors only once that is needed.
        if self.env.backend == "torch" and isinstance(self._carry.get("length"), np.ndarray):
            self._carry = tree_map(self.pure_step.array, self._carry)
        return self._carry

    @property
    def host_carry(self) -> Carry:
        """`carry` as NumPy arrays. Do not modify them."""
        return self._carry if isinstance(self._carry["length"], np.ndarray) else tree_map(to_numpy, self._carry)

    def to(self, device: torch.device | str) -> Self:
        """Move a torch env's state, and call the env's own `to(device)` if it has one. A NumPy env stays put."""
        if self.env.backend == "torch":
            env: Any = self.env_ref  # It may be a module.
            if has_methods(env, "to"):
                env.to(device)
            self.pure_step = BatchedStep(self.env, device, self.action_layout)
            self._carry = tree_map(lambda leaf: leaf.to(device), self.carry)
        return self

    def adopt_bounds(self, space: gymnasium.Space) -> None:
        super().adopt_bounds(space)
        self.pure_step = BatchedStep(self.env, self.pure_step.device, self.action_layout)

    def draw_noise(self, steps: int) -> np.ndarray:
        """Return the noise for the next steps, as a float32 NumPy array `[steps, N, pure_step.noise_size]`."""
        noise = self._noise.random((steps, self.env_num, self.pure_step.noise_size), np.float32)
        if not self.dynamic_seed:
            noise[..., self.env.step_noise_size :] = self._first_noise[:, self.env.step_noise_size :]
        return noise

    def fail(self, error: BaseException, phase: str) -> NoReturn:
        """Report what `pure_step` raised in the caller's own loop as the env's fault."""
        self._steps += 1
        self._watch.begin(None, phase)
        self._fail(error)

    def commit(self, carry: Carry, outcomes: Outcome) -> Ledger:
        """Check and record T steps that you took with `pure_step`, with every env active.

        Args:
            carry: The last carry, as arrays or tensors. The manager continues from a copy of it.
            outcomes: The steps' outcomes, stacked as `[T, N, ...]`.

        Returns:
            `episode_ids` and `episode_steps`, both `[T, N]`, and the `time`, `env`, `return_` and `length` of each
                episode that ended.
        """
        self._require_open()
        lengths = to_numpy(outcomes["length"])
        time, env = to_numpy(outcomes["terminated"] | outcomes["truncated"]).nonzero()
        with self._guard("step"):
            self._check_many(outcomes, lengths)
            extras, measures = (
                ({}, []) if self._meter is None else self._meter.take_many(self._info_in(outcomes), time, env)
            )
        self._steps += len(lengths)
        with self._guard("reset"):
            self._adopt(tree_map(np.ndarray.copy if isinstance(carry["length"], np.ndarray) else Tensor.clone, carry))
        # Later episodes have higher ids, so a running maximum spreads each id over its episode.
        ids = np.zeros((len(lengths) + 1, self.env_num), np.int64)
        ids[0], ids[time + 1, env] = self.episode_ids, np.arange(self._next_id, self._next_id + len(env))
        np.maximum.accumulate(ids, axis=0, out=ids)
        self.episode_ids, self._next_id = ids[-1].copy(), self._next_id + len(env)
        ended = env, to_numpy(outcomes["return"])[time, env], lengths[time, env]
        episodes = _episodes(*ended, outcomes.get("info"), (time, env))
        if "info" in outcomes:
            pairs = zip(episodes, measures or [{}] * len(episodes), strict=True)
            episodes = [episode.with_measures(success_in(episode.info) | own) for episode, own in pairs]
        ledger = Ledger(ids[:-1], lengths - 1, time, *ended)
        ledger.episodes, ledger.extras = episodes, extras
        return ledger

    def _info_in(self, outcome: Outcome) -> Columns:
        """Return the `info` of one step or many. It has the same keys at each, so one that it lacks is a mistake."""
        info = outcome.get("info", {})
        for key in self._meter.shapes if self._meter is not None else ():
            if entry_of(info, key) is None:
                raise Fault(
                    f"gives no info['{key}'], which env.info_keys names.{did_you_mean(key, list(keys_in(info)))} "
                    "Return (state, reward, terminated, info) from transition(), with an array [N] under that key."
                )
        return info

    def _check_many(self, outcomes: Outcome, lengths: np.ndarray) -> None:
        next_obs, rewards, lost = outcomes["next_obs"], outcomes["reward"], outcomes.get("lost", {})
        # Asking the device for a verdict spares copying the observations to the host.
        fit = all(tree_leaves(tree_map(_fits, self.observation_layout.fields, next_obs)))
        if fit and _is_finite(rewards) and not any(values.any() for values in lost.values()):
            return
        for time in range(len(lengths)):
            try:
                obs = tree_map(lambda leaf, time=time: leaf[time], next_obs)
                self._checked_step(obs, rewards[time], {name: values[time] for name, values in lost.items()})
            except Fault:
                self._steps, self._lengths[:] = self._steps + time + 1, lengths[time] - 1
                raise

    def _to_env(self, actions: ArrayTree) -> np.ndarray:
        return one_for_each(self.action_layout.checked(actions), self.env_num)  # The pure step scales them.

    def _step(self, actions: np.ndarray, active: np.ndarray | None) -> EnvStep:
        """The pure step counts and resets for itself."""
        step = self.pure_step
        with torch.no_grad():
            moving = None if active is None else step.array(active)
            self._carry, outcome = step(self.carry, step.array(actions), step.array(self.draw_noise(1)[0]), moving)
        next_obs, reward = self._checked_step(outcome["next_obs"], outcome["reward"], outcome.get("lost", {}))
        # The env may return one array at every step, and a collector hands these flags on to middleware.
        terminated, truncated = to_numpy(outcome["terminated"]).copy(), to_numpy(outcome["truncated"])
        self._lengths[:], episodes = to_numpy(outcome["length"]), []
        if (ended := (terminated | truncated).nonzero()[0]).size:
            returns = to_numpy(outcome["return"])[ended]
            episodes = _episodes(ended, returns, self._lengths[ended], outcome.get("info"), (ended,))
        result = EnvStep(next_obs, reward, terminated, truncated, episodes)
        if self._meter is not None:
            self._meter.write_columns(self._info_in(outcome))
            result.extras = self._meter.take(active)
        return result

    def _reset_ended(self, step: EnvStep, indices: list[int]) -> ArrayTree:
        return self._checked(self._carry["obs"])

    def _checked_step(self, obs: Tree, reward: Tree, lost: Lost) -> tuple[ArrayTree, np.ndarray]:
        self._refuse_lost(lost)
        return self._checked(obs), checked_rewards(reward, self.env_num)

    def _refuse_lost(self, lost: Lost) -> None:
        for name, values in lost.items():
            if rows := to_numpy(values).nonzero()[0].tolist():
                dtype = next(field.dtype for field in tree_leaves(self.observation_layout.fields) if field.name == name)
                problem = f"{name} holds {int(values[rows[0]])}, which its space's {dtype} cannot store"
                raise invalid_observation(rows[0], problem)

    def _adopt(self, carry: Carry) -> None:
        self._observations = self._checked(carry["obs"])
        self._carry, self._lengths[:] = carry, to_numpy(carry["length"])

    def _describe(self) -> EnvInfo:
        observed, acted = as_gymnasium_space(self.env.observation_space), as_gymnasium_space(self.env.action_space)
        limit = self.env.max_episode_steps
        return EnvInfo(observed, acted, limit, describe_env([self._given], limit, self._arguments))

    def _open(self) -> None:
        """Take one step twice on the side. An env that is not pure would resume, pause and compile wrongly."""
        step, noise = self.pure_step, self._first_noise
        actions = self.action_layout.sample(np.random.default_rng(0), self.env_num)
        with torch.no_grad():
            self._watch.begin(None, "reset")
            carry = step.initial(step.array(noise))
            self._watch.begin(None, "step")
            self._steps += 1  # For the message of a fault.
            before = _host_copy(carry)
            first = _host_copy(step(carry, step.array(actions), step.array(noise))[0])
            if not same_arrays(before, _host_copy(carry)):
                raise Fault("changed the state that it was given. Return new arrays from transition().")
            second = _host_copy(step(carry, step.array(actions), step.array(noise))[0])
            if not same_arrays(first, second):
                raise Fault(
                    "gave two results for the same arguments. Keep all that changes in the state, and take "
                    "randomness only from `noise`, after setting step_noise_size."
                )
            self._steps -= 1

    def _close(self) -> None:
        self._carry = {}

    def _rewind(self) -> None:
        seed, shape = self.seeds.joint("noise"), (self.env_num, self.pure_step.noise_size)
        self._noise, self._first_noise = np.random.default_rng(seed), np.random.default_rng(seed).random(shape, "f")

    def _reset(self, indices: list[int]) -> Tree:
        step, mask = self.pure_step, as_mask(indices, self.env_num)
        noise = step.array(self.draw_noise(1)[0])
        lost: Lost = {}
        with torch.no_grad():
            carry = step.initial(noise, lost) if mask.all() else step.reset(self.carry, step.array(mask), noise, lost)
        self._refuse_lost(lost)
        self._carry = carry
        return carry["obs"]

    def _recorded_return(self, index: int) -> float | None:
        return float(self.carry["return"][index])

    def _save(self) -> State:
        return {"carry": _host_copy(self.carry), "noise": self._noise.bit_generator.state}

    def _load(self, state: State) -> str | None:
        self._noise.bit_generator.state = state["noise"]
        saved, ours = (tree_map(lambda leaf: tuple(leaf.shape), c["state"]) for c in (state["carry"], self.carry))
        if saved != ours:
            return f"its state was saved with the shapes {saved}, and has {ours}"
        self._adopt(tree_map(lambda like, leaf: self.pure_step.array(leaf, like.dtype), self.carry, state["carry"]))
        return None


def _episodes(
    env: np.ndarray, returns: np.ndarray, lengths: np.ndarray, info: Columns | None, places: tuple[np.ndarray, ...]
) -> list[Episode]:
    """`places` index the episodes' last steps in the arrays of `info`."""
    ended = zip(env.tolist(), returns.tolist(), lengths.tolist(), strict=True)
    if not info:
        return [Episode(index, return_, length, {}) for index, return_, length in ended]
    last = tree_map(lambda leaf: to_numpy(leaf)[places], info)
    return [Episode(*fields, tree_map(itemgetter(row), last)) for row, fields in enumerate(ended)]


def _check_members(env: BatchedEnv) -> None:
    if not isinstance(env, BatchedEnv):
        raise ConfigError(f"{env!r:.100} is not a batched env. Give an instance of a subclass of BatchedEnv.")
    name = type(env).__name__
    for member in ("observation_space", "action_space", "reset_noise_size"):
        if getattr(env, member, None) is None:
            raise ConfigError(f"{name} has no {member}. Set it on the class or in the constructor.")
    if env.backend not in ("numpy", "torch"):
        raise ConfigError(f"{name}.backend is {env.backend!r}. Use 'numpy' or 'torch'.")
    for member, least in (("reset_noise_size", 0), ("step_noise_size", 0), ("max_episode_steps", 1)):
        value = getattr(env, member)
        if not (isinstance(value, int | np.integer) and value >= least) and not (value is None and least):
            raise ConfigError(f"{name}.{member} is {value!r}. Give a whole number from {least} up.")


def _fits(field: Field, values: Array) -> bool:
    """Whether a field's observations [T, N, ...] are finite, or within its limits."""
    if not field.limits:
        return field.dtype.kind != "f" or _is_finite(values)
    low, high = (values.new_tensor(each) if isinstance(values, Tensor) else each for each in field.limits)
    return bool(((values >= low) & (values <= high)).all())


def _is_finite(leaf: Array) -> bool:
    return 0 not in np.isfinite(leaf).tobytes() if isinstance(leaf, np.ndarray) else bool(leaf.isfinite().all())


def _host_copy(tree: Carry) -> Carry:
    return tree_map(lambda leaf: to_numpy(leaf).copy(), tree)
