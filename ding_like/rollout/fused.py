"""Rollouts of a tensor env, with the policy and the env traced as one step: no Python runs between the steps."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.envs import VecEnv
from ding_like.envs.batched.manager import BatchedEnvManager, Ledger
from ding_like.executor import Executor
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import first_line
from ding_like.policy.acting import act_inputs_ahead, is_plain
from ding_like.policy.base import Policy
from ding_like.policy.memory import Memory
from ding_like.rollout.evaluation import Evaluation
from ding_like.rollout.loop import Rollout
from ding_like.spaces import MASK, require_a_legal_action
from ding_like.utils.batch import Batch
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Columns, to_arrays, to_device, tree_map

# An evaluation cannot know its length beforehand, so it takes at most this many steps too many.
_EVALUATED_AT_ONCE = 64


def can_fuse(policy: Policy, env: VecEnv, method: str = "explore") -> bool:
    """Whether the executor traces, the env can be traced, and `method` adds nothing to `act` or to `greedy`."""
    traceable = env.pure_step is not None and env.pure_step.traceable
    return traceable and policy.executor.traces and is_plain(policy, method) and type(policy).reset is Policy.reset


class _EnvStepError(Exception):
    """Tells what the env raised from what the policy did."""


class FusedRollout(nn.Module):
    """Gives what `roll_out` and `evaluate` give, through `Executor.scan`.

    The carry holds the manager's own as `env`, a recurrent policy's `memory`, and in an evaluation the episodes that
    each env has `left`. Under CUDA graphs an on-policy rollout stays on the device, but for its flags.
    """

    def __init__(self, policy: Policy, env: VecEnv, rank: int = 0) -> None:
        assert isinstance(env, BatchedEnvManager)  # No other passes `can_fuse`.
        super().__init__()
        self.policy: Any = policy
        self.device, self.rank, step = policy.device, rank, env.to(policy.device).pure_step

        def env_step(*arguments: Any) -> tuple[Columns, Columns]:
            try:
                return step(*arguments)
            except NotCompilableError:
                raise
            except Exception as error:
                raise _EnvStepError(first_line(error)) from error

        self.env_step = env_step

    @property
    def model(self) -> nn.Module:
        return self.policy.model

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.policy.train(mode)
        return self

    # The traced steps. `rank` gives each manager's env a trace of its own.

    def roll(self, carry: Columns, env_noise: Tensor, *act_inputs: Tensor, rank: int) -> Columns:
        """Take one exploring step."""
        step, states = self._step(self.policy.act, carry, env_noise, act_inputs)
        if states:
            step["output"]["prev_state"] = states[0]
        return step

    def play(self, carry: Columns, env_noise: Tensor, *, rank: int) -> Columns:
        """Take one greedy step in the envs that have episodes left."""
        active = carry["left"] > 0
        step, _ = self._step(self.policy.greedy, carry, env_noise, (), active)
        step["carry"]["left"] = carry["left"] - (step["outcome"]["terminated"] | step["outcome"]["truncated"]).long()
        return step

    def _step(
        self,
        act: Callable[..., Columns],
        carry: Columns,
        noise: Tensor,
        inputs: Sequence[Tensor],
        active: Tensor | None = None,
    ) -> tuple[Columns, list[Tensor]]:
        """Return the step's record with the next carry, and the recurrent state that it acted on, if any."""
        env, actions = carry["env"], self.policy.actions
        states = [torch.where(env["length"][:, None] == 0, 0.0, carry["memory"])] if "memory" in carry else []
        output = dict(act(env["obs"], *inputs, *states))
        action = output["action"]
        if self.policy.masked:
            action = action.clamp(max=actions.size - 1)  # An empty mask is refused only after the env has stepped.
        moved, outcome = self.env_step(env, action, noise, active)
        following = {"env": moved, "memory": output["next_state"]} if states else {"env": moved}
        return {"carry": following, "obs": env["obs"], "output": output, "outcome": outcome}, states

    # Their loops.

    def collect(self, env: VecEnv, steps: int, kwargs: Mapping[str, Any], memory: Memory | None = None) -> Rollout:
        assert isinstance(env, BatchedEnvManager)
        policy, count = self.policy, env.env_num
        inputs = [env.draw_noise(steps), *act_inputs_ahead(policy, steps, count, **kwargs)]
        on_device = policy.data_spec.on_policy and policy.executor.on_device
        own = {} if memory is None else {"memory": memory.state}
        carry, rows = self._scan(policy.executor, env, "roll", own, inputs, on_device)
        ledger, outcome, output = self._commit(env, carry, rows), rows["outcome"], rows["output"]
        if memory is not None:
            memory.state[:] = to_arrays(carry["memory"])
        columns = {"obs": rows["obs"], "env_data_id": ledger.episode_ids, "episode_step": ledger.episode_steps}
        columns |= {key: output[key] for key in policy.data_spec.recorded}
        columns |= {key: outcome[key] for key in ("next_obs", "reward")}
        columns |= {key: to_arrays(outcome[key]) for key in ("terminated", "truncated")} | ledger.extras
        made = (ledger.time * count + ledger.env + 1).tolist()
        return Rollout(
            Batch.wrap(_env_after_env(columns, steps, count)),
            list(zip(made, ledger.episodes, strict=True)),
            *(tree_map(_last_step, tree) for tree in (rows["obs"], output)),
        )

    def evaluate(
        self, env: VecEnv, episodes: int, step_cap: int, seed: int, executor: Executor | None = None
    ) -> Evaluation:
        """`executor` takes the place of the policy's, in which these steps would count."""
        assert isinstance(env, BatchedEnvManager)
        left, result = (episodes + np.arange(env.env_num)[::-1]) // env.env_num, Evaluation()
        size, executor = self.policy.state_size, executor or self.policy.executor
        own = {"memory": np.zeros((env.env_num, size), np.float32)} if size else {}
        with isolated_randomness(seed):
            env.restart()
            while left.any():
                # Only the host cuts an episode, so a scan ends where the first reaches the cap.
                room = _EVALUATED_AT_ONCE if env.max_episode_steps else step_cap - int(env.episode_steps.max())
                noise = env.draw_noise(min(room, _EVALUATED_AT_ONCE))
                carry, rows = self._scan(executor, env, "play", own | {"left": left}, [noise], on_device=False)
                own, left = {key: carry[key] for key in own}, carry["left"]
                rows = rows if left.any() else _up_to_the_last_ending(rows)
                result.episodes += self._commit(env, carry, rows).episodes
                result.output = tree_map(_last_step, rows["output"])
                for index in np.flatnonzero(env.episode_steps >= (env.max_episode_steps or step_cap)).tolist():
                    result.episodes.append(env.cut(index))
                    result.cut += 1
                    left[index] -= 1
        return result

    def _scan(
        self, executor: Executor, env: BatchedEnvManager, method: str, own: Columns, inputs: list[Any], on_device: bool
    ) -> tuple[Columns, Columns]:
        """Return the last carry, and the steps' records, [T, N, ...]."""
        if on_device:
            own, *inputs = (tree_map(lambda leaf: to_device(leaf, self.device), each) for each in (own, *inputs))
        carry, began = {"env": env.carry if on_device else env.host_carry, **own}, clock()
        arguments = self, method, tuple(inputs), {"rank": self.rank}, False, carry
        try:
            try:
                rows = executor.scan(*arguments)
            except IndexError:  # Native code cannot say whose index it was, but the same steps in torch can.
                Executor().scan(*arguments)
                raise
        except _EnvStepError as error:
            env.fail(error.__cause__ or error, "step")
        SECONDS["acting and envs"] += clock() - began
        return rows.pop("carry"), rows

    def _commit(self, env: BatchedEnvManager, carry: Columns, rows: Columns) -> Ledger:
        if self.policy.masked:
            _require_legal_actions(to_arrays(rows["obs"][MASK]), self.policy.actions.counts)
        return env.commit(carry["env"], rows["outcome"])


def _require_legal_actions(masks: np.ndarray, counts: tuple[int, ...]) -> None:
    """Refuse the first of the masks [T, N, A] that leaves an env no action."""
    is_legal = np.logical_or.reduceat(masks, np.cumsum((0, *counts[:-1])), 2)
    if not is_legal.all():
        require_a_legal_action(masks[is_legal.all((1, 2)).argmin()], counts)


def _up_to_the_last_ending(rows: Columns) -> Columns:
    last = (rows["outcome"]["terminated"] | rows["outcome"]["truncated"]).nonzero()[0][-1]
    return tree_map(lambda leaf: leaf[: last + 1], rows)


def _env_after_env(columns: Columns, steps: int, count: int) -> Columns:
    """Copy columns [T, N, ...] into [N * T, ...]."""
    order = _env_order(steps, count)

    def reordered(leaf: np.ndarray | Tensor) -> np.ndarray | Tensor:
        if not isinstance(leaf, np.ndarray):
            return leaf.swapaxes(0, 1).flatten(0, 1)
        return leaf.reshape(steps * count, *leaf.shape[2:]).take(order, 0)  # On short rows this beats a transpose.

    return tree_map(reordered, columns)


@functools.lru_cache(4)
def _env_order(steps: int, count: int) -> np.ndarray:
    return np.arange(steps * count).reshape(steps, count).T.ravel()


def _last_step(leaf: np.ndarray | Tensor) -> np.ndarray | Tensor:
    """Copy it, so that a write into `ctx.obs` or `ctx.action` does not reach the collected rows."""
    return leaf[-1].copy() if isinstance(leaf, np.ndarray) else leaf[-1].clone()
