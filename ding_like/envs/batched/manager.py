"""The host's side of a `BatchedEnv`: noise, checks, episode ids and snapshots."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ding_like.envs.batched.masks import with_batched_mask
from ding_like.envs.batched.step import BatchedStep, Carry, Lost, Outcome
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.array_manager import ArrayManager
from ding_like.envs.core.checks import RowFault, checked_observations, checked_rewards, same_arrays, to_numpy
from ding_like.envs.core.step import EnvStep, Episode
from ding_like.envs.faults import Fault, explain
from ding_like.spaces import Field, ObservationError, as_gymnasium_space
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Tree, tree_leaves, tree_map


class Ledger(NamedTuple):
    """The host's account of T steps: two columns [T, N], then one entry for each episode that ended, in time order."""

    episode_ids: np.ndarray
    episode_steps: np.ndarray
    time: np.ndarray
    env: np.ndarray
    return_: np.ndarray
    length: np.ndarray


class BatchedEnvManager(ArrayManager):
    """Steps `env_num` copies of a `BatchedEnv`.

    A loop that stays on the device may stand in for T calls of `advance`: it takes `draw_noise(T)`, threads `carry`
    through `pure_step`, and hands the results to `commit`.
    """

    kind = "batched"

    def __init__(
        self, env: BatchedEnv, env_num: int, cfg: Mapping[str, Any] | None = None, use_mask: bool = True
    ) -> None:
        super().__init__(env_num, cfg)
        _check_members(env)
        self.env_ref = env
        self.env = env = with_batched_mask(env) if use_mask else env
        self.observation_space = as_gymnasium_space(env.observation_space)
        self.action_space = as_gymnasium_space(env.action_space)
        self.max_episode_steps = env.max_episode_steps
        self.pure_step = BatchedStep(env)
        self._carry: Carry = {}
        self._rewind()

    @property
    def carry(self) -> Carry:
        """In the env's backend. A compiled loop leaves arrays here, which become tensors only once that is needed."""
        if self.env.backend == "torch" and isinstance(self._carry.get("length"), np.ndarray):
            self._carry = tree_map(self.pure_step.array, self._carry)
        return self._carry

    @property
    def host_carry(self) -> Carry:
        """The same as arrays, which are only to be read."""
        return self._carry if isinstance(self._carry["length"], np.ndarray) else tree_map(to_numpy, self._carry)

    def to(self, device: torch.device | str) -> Self:
        """Move a torch env's state, and call the env's own `to(device)` if it has one. A NumPy env stays put."""
        if self.env.backend == "torch":
            if callable(move := getattr(self.env_ref, "to", None)):
                move(device)
            self.pure_step = BatchedStep(self.env, device, self.action_layout)
            self._carry = tree_map(lambda leaf: leaf.to(device), self.carry)
        return self

    def adopt_bounds(self, space: Any) -> None:
        super().adopt_bounds(space)
        self.pure_step = BatchedStep(self.env, self.pure_step.device, self.action_layout)

    def draw_noise(self, steps: int) -> np.ndarray:
        """Return the noise of the next steps, float32 [steps, N, noise_size]. One call gives what many would."""
        noise = self._noise.random((steps, self.env_num, self.pure_step.noise_size), np.float32)
        if not self._dynamic_seed:
            noise[..., self.env.step_noise_size :] = self._first_noise[:, self.env.step_noise_size :]
        return noise

    def advance(self, actions: np.ndarray, active: np.ndarray | None = None) -> EnvStep:
        actions = self.action_layout.checked(actions)
        active, step = self._before_step(actions, active), self.pure_step
        with self._guard("step"), torch.no_grad():
            moving = None if active is None else step.array(active)
            carry, outcome = step(self.carry, step.array(actions), step.array(self.draw_noise(1)[0]), moving)
            next_obs, reward = self._checked(outcome["next_obs"], outcome["reward"], outcome.get("lost", {}))
            # The env may return one array at every step, and a collector hands these flags on to middleware.
            terminated, truncated = to_numpy(outcome["terminated"]).copy(), to_numpy(outcome["truncated"])
        self._steps += 1
        done = terminated | truncated
        if not (ended := done.nonzero()[0]).size:
            self._carry, self._observations, self._lengths = carry, next_obs, to_numpy(carry["length"])
            return EnvStep(next_obs, reward, terminated, truncated, [])
        with self._guard("reset"):
            self._adopt(carry)
        self._renumber(done)
        returns, lengths = (to_numpy(outcome[key])[ended].tolist() for key in ("return", "length"))
        episodes = [Episode(*fields, {}) for fields in zip(ended.tolist(), returns, lengths, strict=True)]
        return EnvStep(next_obs, reward, terminated, truncated, episodes)

    def commit(self, carry: Carry, outcomes: Outcome) -> Ledger:
        """Account for T steps, with every env active, that the caller took with `pure_step`.

        `carry` is the last one, and is copied. `outcomes` are stacked, [T, N, ...]. Either holds arrays or tensors.
        """
        self._require_open()
        lengths = to_numpy(outcomes["length"])
        with self._guard("step"):
            self._check_many(outcomes, lengths)
        self._steps += len(lengths)
        with self._guard("reset"):
            self._adopt(tree_map(np.ndarray.copy if isinstance(carry["length"], np.ndarray) else Tensor.clone, carry))
        time, env = to_numpy(outcomes["terminated"] | outcomes["truncated"]).nonzero()
        # Later episodes have higher ids, so a running maximum spreads each id over its episode.
        ids = np.zeros((len(lengths) + 1, self.env_num), np.int64)
        ids[0], ids[time + 1, env] = self._episode_ids, np.arange(self._next_id, self._next_id + len(env))
        np.maximum.accumulate(ids, axis=0, out=ids)
        self._episode_ids, self._next_id = ids[-1].copy(), self._next_id + len(env)
        return Ledger(ids[:-1], lengths - 1, time, env, to_numpy(outcomes["return"])[time, env], lengths[time, env])

    def _check_many(self, outcomes: Outcome, lengths: np.ndarray) -> None:
        next_obs, rewards, lost = outcomes["next_obs"], outcomes["reward"], outcomes.get("lost", {})
        # Asking the device for a verdict spares copying the observations to the host.
        fit = all(tree_leaves(tree_map(_fits, self.observation_layout.fields, next_obs)))
        if fit and _is_finite(rewards) and not any(values.any() for values in lost.values()):
            return
        for time in range(len(lengths)):
            try:
                obs = tree_map(lambda leaf, time=time: leaf[time], next_obs)
                self._checked(obs, rewards[time], {name: values[time] for name, values in lost.items()})
            except RowFault:
                self._steps, self._lengths = self._steps + time, lengths[time] - 1
                raise

    def _checked(self, obs: Tree, reward: Any, lost: Lost) -> tuple[Tree, np.ndarray]:
        self._refuse_lost(lost)
        return checked_observations(self.observation_layout, obs, self.env_num), checked_rewards(reward, self.env_num)

    def _refuse_lost(self, lost: Lost) -> None:
        for name, values in lost.items():
            if rows := to_numpy(values).nonzero()[0].tolist():
                dtype = next(field.dtype for field in tree_leaves(self.observation_layout.fields) if field.name == name)
                problem = f"{name} holds {int(values[rows[0]])}, which its space's {dtype} cannot store"
                raise RowFault(rows[0], explain(ObservationError(problem)))

    def _adopt(self, carry: Carry) -> None:
        self._observations = checked_observations(self.observation_layout, carry["obs"], self.env_num)
        self._carry, self._lengths = carry, to_numpy(carry["length"])

    def _stack(self) -> list[Any]:
        return [self.env_ref]

    def _open(self) -> None:
        """Take one step twice on the side. An env that is not pure would resume, pause and compile wrongly."""
        step, noise = self.pure_step, self._first_noise
        actions = self.action_layout.sample(np.random.default_rng(0), self.env_num)
        with torch.no_grad():
            with self._guard("reset"):
                carry = step.initial(step.array(noise))
            with self._guard("step"):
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

    def _close(self) -> None:
        self._carry = {}

    def _rewind(self) -> None:
        seed, shape = self._joint_seed("noise"), (self.env_num, self.pure_step.noise_size)
        self._noise, self._first_noise = np.random.default_rng(seed), np.random.default_rng(seed).random(shape, "f")

    def _begin_episodes(self, mask: np.ndarray) -> None:
        step = self.pure_step
        noise = step.array(self.draw_noise(1)[0])
        lost: Lost = {}
        with torch.no_grad():
            carry = step.initial(noise, lost) if mask.all() else step.reset(self.carry, step.array(mask), noise, lost)
        self._refuse_lost(lost)
        self._adopt(carry)

    def _return_of(self, index: int) -> float:
        return float(self.carry["return"][index])

    def _save(self) -> dict[str, Any]:
        return {"carry": _host_copy(self.carry), "noise": self._noise.bit_generator.state}

    def _load(self, state: Mapping[str, Any]) -> str | None:
        self._noise.bit_generator.state = state["noise"]
        saved, ours = (tree_map(lambda leaf: tuple(leaf.shape), c["state"]) for c in (state["carry"], self.carry))
        if saved != ours:
            return f"The batched env was reset, because its state was saved with the shapes {saved}, and has {ours}."
        self._adopt(tree_map(lambda like, leaf: self.pure_step.array(leaf, like.dtype), self.carry, state["carry"]))
        return None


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


def _fits(field: Field, values: Any) -> bool:
    """Whether a field's observations [T, N, ...] are finite, or within its limits."""
    if not field.limits:
        return field.dtype.kind != "f" or _is_finite(values)
    low, high = (values.new_tensor(each) if torch.is_tensor(values) else each for each in field.limits)
    return bool(((values >= low) & (values <= high)).all())


def _is_finite(leaf: Any) -> bool:
    return 0 not in np.isfinite(leaf).tobytes() if isinstance(leaf, np.ndarray) else bool(leaf.isfinite().all())


def _host_copy(tree: Tree) -> Tree:
    return tree_map(lambda leaf: to_numpy(leaf).copy(), tree)
