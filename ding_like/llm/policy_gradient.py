"""PPO and GRPO: clipped policy gradients over the tokens of sampled actions."""

import statistics
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

import torch
from torch import Tensor

from ding_like.llm.contracts import (
    ActionT,
    Algorithm,
    Graph,
    Node,
    Problem,
    StateT,
    ValueFunctionProblem,
    in_chunks,
    require_number,
    sibling_groups,
)
from ding_like.rl_utils.policy_gradient import clipped_surrogate_loss, standardise
from ding_like.rl_utils.preference import kl_estimate, penalised_returns
from ding_like.utils.errors import ConfigError, PipelineError

_NODES_AT_ONCE = 64


@dataclass
class TokenStep(Generic[StateT, ActionT]):
    """One training example for PPO or GRPO. Its tensors hold the models' outputs for each token, before any update."""

    prefix: StateT
    suffix: ActionT
    reward: float
    old_logprobs: Tensor
    ref_logprobs: Tensor
    old_values: Tensor | None = None
    advantages: Tensor | None = None
    """None for PPO, as it standardises them over a batch."""


@dataclass
class TokenBatch(Generic[StateT, ActionT]):
    """A batch of `TokenStep`s. Its tensors join all tokens without padding. `lengths` has each step's count."""

    prefixes: Sequence[StateT]
    suffixes: Sequence[ActionT]
    rewards: Sequence[float]
    lengths: Sequence[int]
    old_logprobs: Tensor
    ref_logprobs: Tensor
    old_values: Tensor | None = None
    advantages: Tensor | None = None


class _ClippedAlgorithm(Algorithm[StateT, ActionT, TokenStep[StateT, ActionT], TokenBatch[StateT, ActionT]]):
    def __init__(self, problem: Problem[StateT, ActionT], clip_range: float, kl_coef: float) -> None:
        super().__init__(problem)
        self.clip_range = require_number(self, "clip_range", clip_range, 0.0, strictly=True)
        self.kl_coef = require_number(self, "kl_coef", kl_coef, 0.0)
        problem.sample_on_policy()

    @abstractmethod
    def _with_advantages(self, group: Sequence[Node]) -> list[tuple[Node, float | None]]:
        """Return the siblings to learn from, with their advantages if those are known."""

    def _outputs(self, prefixes: Sequence[StateT], suffixes: Sequence[ActionT]) -> tuple[Tensor, ...]:
        """Return the policy's log-probabilities, and its values if it has any."""
        return (self.problem.get_policy_logprobs(prefixes, suffixes),)

    def flatten(self, graph: Graph[StateT, ActionT]) -> list[TokenStep[StateT, ActionT]]:
        return self._steps([graph])

    def flatten_all(self, graphs: Sequence[Graph[StateT, ActionT]]) -> list[TokenStep[StateT, ActionT]]:
        return self._steps(graphs) if type(self).flatten is _ClippedAlgorithm.flatten else super().flatten_all(graphs)

    @torch.no_grad()
    def _steps(self, graphs: Sequence[Graph[StateT, ActionT]]) -> list[TokenStep[StateT, ActionT]]:
        groups = (group for graph in graphs for group in sibling_groups(graph))
        chosen, steps = [each for group in groups for each in self._with_advantages(group)], []
        for part in in_chunks(chosen, _NODES_AT_ONCE):
            texts = [node.context for node, _ in part], [node.action for node, _ in part]
            mask, reference = self.problem.continuation_mask(*texts), self.problem.get_baseline_logprobs(*texts)
            tables = [table.cpu() for table in (reference, *self._outputs(*texts))]
            for row, ((node, advantage), real) in enumerate(zip(part, mask.cpu(), strict=True)):
                ref, old, *values = (table[row, real] for table in tables)
                advantages = None if advantage is None else torch.full_like(old, advantage)
                old_values = values[0] if values else None
                steps.append(TokenStep(node.context, node.action, node.reward, old, ref, old_values, advantages))
        return steps

    @staticmethod
    def collate_fn(steps: Sequence[TokenStep[StateT, ActionT]]) -> TokenBatch[StateT, ActionT]:
        def joined(name: str) -> Any:
            return None if getattr(steps[0], name) is None else torch.cat([getattr(step, name) for step in steps])

        return TokenBatch(
            prefixes=[step.prefix for step in steps],
            suffixes=[step.suffix for step in steps],
            rewards=[step.reward for step in steps],
            lengths=[len(step.old_logprobs) for step in steps],
            **{name: joined(name) for name in ("old_logprobs", "ref_logprobs", "old_values", "advantages")},
        )

    def micro_batches(self, steps: Sequence[TokenStep], size: int) -> list[tuple[TokenBatch, float]]:
        parts = [self.collate_fn(part) for part in in_chunks(steps, size)]
        tokens = sum(sum(part.lengths) for part in parts)
        return [(part, sum(part.lengths) / tokens if tokens else 1 / len(parts)) for part in parts]

    def _real_outputs(self, batch: TokenBatch[StateT, ActionT]) -> list[Tensor]:
        mask = self.problem.continuation_mask(batch.prefixes, batch.suffixes)
        if mask.sum(1).tolist() != list(batch.lengths):
            raise PipelineError(
                "An answer has other tokens than when its batch was made. Edit the trees before flatten."
            )
        return [output[mask] for output in self._outputs(batch.prefixes, batch.suffixes)]

    def _policy_loss(self, logprobs: Tensor, advantages: Tensor, batch: TokenBatch[StateT, ActionT]) -> Tensor:
        old, advantages = batch.old_logprobs.to(logprobs), advantages.to(logprobs)
        return _mean(clipped_surrogate_loss(logprobs, old, advantages, self.clip_range)[0])

    def _logs(self, batch: TokenBatch[StateT, ActionT], logprobs: Tensor, **losses: Tensor) -> dict[str, Any]:
        return {
            **{f"training/{name}": float(loss.detach()) for name, loss in losses.items()},
            "reward/mean_reward": statistics.fmean(batch.rewards),
            "reward/std_reward": statistics.pstdev(map(float, batch.rewards)),
            "policy/logprobs": float(_mean(logprobs.detach())),
            "ref/logprobs": float(_mean(batch.ref_logprobs)),
        }


def _mean(values: Tensor) -> Tensor:
    """The mean of no tokens is 0."""
    return values.sum() / max(len(values), 1)


class PPO(_ClippedAlgorithm[StateT, ActionT]):
    """Proximal policy optimisation for language models. In a config, it is `llm_ppo`.

    It learns from every node, with a value head. Advantages are standardised over the batch, unless the batch has only
    one action, whose reward would then cancel out. It turns off top-k, top-p and temperature, because it needs samples
    from the policy's own distribution. The baseline reads each text once, before the updates.

    `step` logs `training/loss`, `training/policy_loss`, `training/value_loss`, `reward/mean_reward`,
    `reward/std_reward`, `policy/logprobs` and `ref/logprobs`.

    Args:
        problem: The models, with a value head.
        clip_range: How far the probability ratio may move from 1 before it is clipped.
        vf_loss_coef: The weight of the value loss.
        kl_coef: The weight of the KL penalty, which is subtracted from the returns.
    """

    problem: ValueFunctionProblem[StateT, ActionT]

    def __init__(
        self,
        problem: ValueFunctionProblem[StateT, ActionT],
        clip_range: float = 0.1,
        vf_loss_coef: float = 1.0,
        kl_coef: float = 0.05,
    ) -> None:
        if not isinstance(problem, ValueFunctionProblem):
            raise ConfigError(
                f"PPO needs a ValueFunctionProblem, which {type(problem).__name__} is not. GRPO needs none."
            )
        super().__init__(problem, clip_range, kl_coef)
        self.vf_loss_coef = require_number(self, "vf_loss_coef", vf_loss_coef, 0.0)

    def _with_advantages(self, group: Sequence[Node]) -> list[tuple[Node, float | None]]:
        return [(node, None) for node in group]

    def _outputs(self, prefixes: Sequence[StateT], suffixes: Sequence[ActionT]) -> tuple[Tensor, ...]:
        logprobs, values = self.problem.logprobs_and_value(prefixes, suffixes)
        if values.shape != logprobs.shape:
            raise ConfigError(f"value must have the shape {list(logprobs.shape)}, but has {list(values.shape)}.")
        return logprobs, values

    def _targets(self, batch: TokenBatch[StateT, ActionT]) -> tuple[Tensor, Tensor]:
        """Return each token's return and advantage."""
        ratios = (batch.old_logprobs - batch.ref_logprobs).split(list(batch.lengths))
        returns = torch.cat(
            [penalised_returns(*each, self.kl_coef) for each in zip(batch.rewards, ratios, strict=True)]
        )
        assert batch.old_values is not None
        if batch.advantages is not None:
            return returns, batch.advantages
        advantages = returns - batch.old_values
        # One action's tokens share its reward, which centring would take away.
        return returns, standardise(advantages) if sum(map(bool, batch.lengths)) > 1 else advantages

    def micro_batches(self, steps: Sequence[TokenStep], size: int) -> list[tuple[TokenBatch, float]]:
        whole = self.collate_fn(steps)
        advantages = self._targets(whole)[1].split(list(whole.lengths))
        return super().micro_batches([replace(a, advantages=b) for a, b in zip(steps, advantages, strict=True)], size)

    def step(self, batch: TokenBatch[StateT, ActionT]) -> tuple[Tensor, dict[str, Any]]:
        (logprobs, values), (returns, advantages) = self._real_outputs(batch), self._targets(batch)
        policy_loss = self._policy_loss(logprobs, advantages, batch)
        value_loss = _mean((values - returns.to(values)).square())
        loss = policy_loss + self.vf_loss_coef * value_loss
        return loss, self._logs(batch, logprobs, loss=loss, policy_loss=policy_loss, value_loss=value_loss)


class GRPO(_ClippedAlgorithm[StateT, ActionT]):
    """Group relative policy optimisation (Shao et al., 2024).

    An answer's advantage is its reward, standardised among the answers to the same context. A group whose rewards are
    all equal is skipped. Like `PPO`, it turns off top-k, top-p and temperature. It logs the same values, with
    `training/kl` in place of `training/value_loss`.

    Args:
        problem: The models.
        clip_range: How far the probability ratio may move from 1 before it is clipped.
        kl_coef: The weight of the KL divergence from the baseline in the loss.
    """

    def __init__(self, problem: Problem[StateT, ActionT], clip_range: float = 0.2, kl_coef: float = 0.04) -> None:
        super().__init__(problem, clip_range, kl_coef)

    def _with_advantages(self, group: Sequence[Node]) -> list[tuple[Node, float | None]]:
        rewards = [float(node.reward) for node in group]
        if min(rewards) == max(rewards):
            return []
        mean, std = statistics.fmean(rewards), statistics.pstdev(rewards)
        return [(node, (reward - mean) / (std + 1e-6)) for node, reward in zip(group, rewards, strict=True)]

    def step(self, batch: TokenBatch[StateT, ActionT]) -> tuple[Tensor, dict[str, Any]]:
        (logprobs,) = self._real_outputs(batch)
        assert batch.advantages is not None
        policy_loss = self._policy_loss(logprobs, batch.advantages, batch)
        kl = _mean(kl_estimate(logprobs, batch.ref_logprobs.to(logprobs)))
        loss = policy_loss + self.kl_coef * kl
        return loss, self._logs(batch, logprobs, loss=loss, policy_loss=policy_loss, kl=kl)
