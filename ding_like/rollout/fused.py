"""The rollout of a tensor env, with the policy and the env traced together: no Python runs between their steps."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.envs.batched_manager import BatchedEnvManager
from ding_like.envs.slot import Episode
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import first_line
from ding_like.policy.base import Policy
from ding_like.rollout.loop import Rollout
from ding_like.utils.batch import Batch
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.tree import Tree, to_arrays, to_device, tree_map

# Compiling takes time in proportion to the steps in a graph; capturing takes next to none.
_STEPS_PER_CALL = {"compiled": 4, "cuda_graph": 128}


def can_fuse(policy: Policy, env: Any) -> bool:
    """Whether the executor traces, the env can be traced, and `explore` is no more than `act` on `act_inputs`."""
    kind = type(policy)
    plain = kind.explore is Policy.explore and kind.reset is Policy.reset and not policy.masked
    traceable = isinstance(env, BatchedEnvManager) and env.env.backend == "torch"
    return plain and traceable and policy.executor.name in _STEPS_PER_CALL


class _EnvStepError(Exception):
    """Tells what the env raised from what the policy did."""


class FusedRollout(nn.Module):
    """Gives what `roll_out` gives. Under CUDA graphs an on-policy rollout stays on the device, but for its flags."""

    def __init__(self, policy: Policy, env: BatchedEnvManager, rank: int = 0) -> None:
        super().__init__()
        self.policy: Any = policy
        self.device, self.rank, step = policy.device, rank, env.to(policy.device).pure_step

        def env_step(*arguments: Any) -> tuple[Tree, Tree]:
            try:
                return step(*arguments)
            except NotCompilableError:
                raise
            except Exception as error:
                raise _EnvStepError(first_line(error)) from error

        # As functions, these are shared by the copies that tracing makes. The env is pure, so that is safe.
        self.env_step, self.baked_in = env_step, lambda: {"env": env.env}

    @property
    def model(self) -> nn.Module:
        return self.policy.model

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.policy.train(mode)
        return self

    def rehearse(self, executor: Any) -> None:
        self.policy.rehearse(executor)

    def roll(self, carry: Tree, env_noise: Tensor, *act_inputs: Tensor, rank: int) -> dict[str, Tree]:
        """Take a step for each row of `env_noise` and `act_inputs`, [T, ...]. The recorded rows are [N, T, ...].

        `rank` gives each collector's env a trace of its own.
        """
        rows = []
        for time, noise in enumerate(env_noise):
            obs = carry["obs"]
            output = self.policy.act(obs, *[each[time] for each in act_inputs])
            carry, outcome = self.env_step(carry, output["action"], noise)
            rows.append({"obs": obs, "output": output, "outcome": outcome})
        return {"carry": carry, "rows": tree_map(lambda *leaves: torch.stack(leaves, 1), *rows)}

    def collect(self, env: BatchedEnvManager, steps: int, kwargs: Mapping[str, Any]) -> Rollout:
        policy, count = self.policy, env.env_num
        drawn = [policy.act_inputs(count, **kwargs) for _ in range(steps)]
        inputs: list[Any] = [env.draw_noise(steps), *map(np.array, zip(*drawn, strict=True))]
        on_device = policy.on_policy and policy.executor.name == "cuda_graph"
        if on_device:
            inputs = [to_device(each, self.device) for each in inputs]
        carry, pieces = env.carry if on_device else to_arrays(env.carry), []
        span = next(size for size in range(_STEPS_PER_CALL[policy.executor.name], 0, -1) if steps % size == 0)
        began = clock()
        for start in range(0, steps, span):
            arguments = (carry, *[each[start : start + span] for each in inputs])
            try:
                result = policy.executor.run(self, "roll", arguments, {"rank": self.rank}, training=False)
            except _EnvStepError as error:
                env.fail(error.__cause__ or error, "step")
            carry = result["carry"]
            pieces.append(result["rows"])
        SECONDS["acting and envs"] += clock() - began
        join: Any = torch.cat if on_device else np.concatenate
        rows = tree_map(lambda *leaves: join(leaves, 1), *pieces)
        outcome, output = rows["outcome"], rows["output"]
        ledger = env.commit(
            tree_map(lambda leaf: torch.as_tensor(leaf, device=self.device), carry),
            tree_map(lambda leaf: leaf.swapaxes(0, 1), outcome),
        )
        columns = {
            "obs": rows["obs"],
            "env_data_id": ledger.episode_ids.T.copy(),
            "episode_step": ledger.episode_steps.T.copy(),
        }
        columns |= {key: output[key] for key in policy.recorded} | {key: outcome[key] for key in ("next_obs", "reward")}
        columns |= {key: to_arrays(outcome[key]) for key in ("terminated", "truncated")}
        ended = zip(
            ledger.time.tolist(), ledger.env.tolist(), ledger.return_.tolist(), ledger.length.tolist(), strict=True
        )
        return Rollout(
            Batch.wrap(tree_map(lambda leaf: leaf.reshape(count * steps, *leaf.shape[2:]), columns)),
            [(time * count + index + 1, Episode(index, return_, length, {})) for time, index, return_, length in ended],
            *(tree_map(_last_step, tree) for tree in (rows["obs"], output)),
        )


def _last_step(leaf: Any) -> Any:
    """Copy it, so that a write into `ctx.obs` or `ctx.action` does not reach the collected rows."""
    return leaf[:, -1].clone() if isinstance(leaf, Tensor) else leaf[:, -1].copy()
