"""DPO and IPO: learning from the best and the worst of each group of siblings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from ding_like.llm.contracts import (
    ActionT,
    Algorithm,
    Graph,
    Problem,
    StateT,
    in_chunks,
    require_number,
    sibling_groups,
)
from ding_like.rl_utils.preference import dpo_loss, ipo_loss

_PAIRS_AT_ONCE = 32


@dataclass
class DPOStep(Generic[StateT, ActionT]):
    """One preference pair: the prompt `prefix`, the chosen `suffix_pos` and the rejected `suffix_neg`."""

    prefix: StateT
    suffix_pos: ActionT
    suffix_neg: ActionT
    reference: tuple[float, float] | None = None
    """The baseline's log-probabilities of both suffixes, once they are known."""


@dataclass
class DPOBatch(Generic[StateT, ActionT]):
    """A batch of `DPOStep`s, with one list for each field."""

    prefixes: Sequence[StateT]
    suffix_pos: Sequence[ActionT]
    suffix_neg: Sequence[ActionT]
    reference: Sequence[tuple[float, float]] | None = None


class DPO(Algorithm[StateT, ActionT, DPOStep[StateT, ActionT], DPOBatch[StateT, ActionT]]):
    """Direct preference optimisation. It learns from the best and the worst answer to each context.

    An answer's log-probability is the sum over its tokens. The baseline reads each text once, before the updates.

    `step` logs these values:

    - `training/loss`
    - `reward/chosen_rewards`, `reward/rejected_rewards`, `reward/reward_margin` and `reward/reward_accuracies`
    - `policy/logprobs_chosen`, `policy/logprobs_rejected`, `ref/logprobs_chosen` and `ref/logprobs_rejected`

    Args:
        problem: The models.
        beta: Higher values keep the policy closer to the baseline.
    """

    _loss = staticmethod(dpo_loss)

    def __init__(self, problem: Problem[StateT, ActionT], beta: float = 0.1) -> None:
        super().__init__(problem)
        self.beta = require_number(self, "beta", beta, 0.0, strictly=True)

    def flatten(self, graph: Graph[StateT, ActionT]) -> list[DPOStep[StateT, ActionT]]:
        """Return a pair for each group of siblings, unless their rewards tie or their actions are the same."""
        steps = []
        for group in sibling_groups(graph):
            best, worst = (pick(group, key=lambda node: node.reward) for pick in (max, min))
            if best.reward > worst.reward and not _are_same(best.action, worst.action):
                steps.append(DPOStep(best.context, best.action, worst.action))
        return steps

    def flatten_all(self, graphs: Sequence[Graph[StateT, ActionT]]) -> list[DPOStep[StateT, ActionT]]:
        return self.with_reference(super().flatten_all(graphs))

    def with_reference(self, steps: Sequence[DPOStep[StateT, ActionT]]) -> list[DPOStep[StateT, ActionT]]:
        """Return the steps with the baseline's log-probabilities, so that no update has to compute those."""
        known = (pair for part in in_chunks(steps, _PAIRS_AT_ONCE) for pair in self._reference(self.collate_fn(part)))
        return [
            replace(step, reference=(chosen, rejected)) for step, (chosen, rejected) in zip(steps, known, strict=True)
        ]

    @staticmethod
    def collate_fn(steps: Sequence[DPOStep[StateT, ActionT]]) -> DPOBatch[StateT, ActionT]:
        known = [step.reference for step in steps if step.reference is not None]
        return DPOBatch(
            prefixes=[step.prefix for step in steps],
            suffix_pos=[step.suffix_pos for step in steps],
            suffix_neg=[step.suffix_neg for step in steps],
            reference=known if len(known) == len(steps) else None,
        )

    def step(self, batch: DPOBatch[StateT, ActionT]) -> tuple[Tensor, dict[str, Any]]:
        known = self._reference(batch)
        policy = self._pair_logprobs(self.problem.get_policy_logprobs, batch)
        reference = policy.new_tensor(known)
        ratios = policy - reference
        loss = self._loss(ratios[:, 0] - ratios[:, 1], self.beta).mean()
        chosen, rejected = self.beta * ratios.detach().T
        logs = {
            "training/loss": loss.detach(),
            "reward/chosen_rewards": chosen,
            "reward/rejected_rewards": rejected,
            "reward/reward_margin": chosen - rejected,
            "reward/reward_accuracies": (chosen > rejected).float(),
        }
        for model, logprobs in (("policy", policy.detach()), ("ref", reference)):
            logs |= {f"{model}/logprobs_chosen": logprobs[:, 0], f"{model}/logprobs_rejected": logprobs[:, 1]}
        return loss, {name: float(value.mean()) for name, value in logs.items()}

    @torch.no_grad()
    def _reference(self, batch: DPOBatch[StateT, ActionT]) -> Sequence[Sequence[float]]:
        return batch.reference or self._pair_logprobs(self.problem.get_baseline_logprobs, batch).tolist()

    def _pair_logprobs(self, logprobs_of: Callable[..., Tensor], batch: DPOBatch[StateT, ActionT]) -> Tensor:
        """Return [B, 2], the preferred suffix first."""
        texts = [*batch.prefixes, *batch.prefixes], self.problem.side_by_side(batch.suffix_pos, batch.suffix_neg)
        return self._sequence_logprobs(logprobs_of(*texts), *texts).view(2, -1).T

    def _sequence_logprobs(self, logprobs: Tensor, prefixes: Sequence[StateT], suffixes: Sequence[ActionT]) -> Tensor:
        return logprobs.sum(1)


class IPO(DPO[StateT, ActionT]):
    """Identity preference optimisation. It works like `DPO`, but averages log-probabilities over tokens."""

    _loss = staticmethod(ipo_loss)

    def _sequence_logprobs(self, logprobs: Tensor, prefixes: Sequence[StateT], suffixes: Sequence[ActionT]) -> Tensor:
        return logprobs.sum(1) / self.problem.continuation_mask(prefixes, suffixes).sum(1).clamp(min=1)


def _are_same(first: object, second: object) -> bool:
    """An action may hold arrays, whose `==` gives no single answer."""
    if isinstance(first, np.ndarray | Tensor):
        arrays = [np.asarray(each.tolist() if isinstance(each, Tensor) else each) for each in (first, second)]
        return np.array_equal(arrays[0], arrays[1])
    if is_dataclass(first) and type(first) is type(second):
        return all(_are_same(getattr(first, key.name), getattr(second, key.name)) for key in fields(first))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_are_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_same, first, second))
    return bool(first == second)
