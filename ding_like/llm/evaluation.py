"""Evaluating a language model on held-out prompts or pairs."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from ding_like.framework.context import OnlineRLContext, RLContext
from ding_like.framework.declarations import require_interval
from ding_like.framework.middleware.evaluating import Evaluator
from ding_like.llm.contracts import Problem, require_number
from ding_like.llm.preference import DPO, DPOStep
from ding_like.llm.stress_testing import checked_prompts
from ding_like.rollout import Evaluation
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, isolated_randomness

_LOGGED_SAMPLES, _PAIRS_AT_ONCE = 4, 16


@torch.no_grad()
def evaluate_prompts(problem: Problem[str, str], prompts: Sequence[str], seed: int = 0) -> dict[str, Any]:
    """Sample one answer to each prompt, and return these figures.

    | Key | Meaning |
    |---|---|
    | `reward` | The mean reward, including any terms for the target's reply |
    | `score`, `score_std` | The mean and standard deviation of the score of the answer alone |
    | `kl` | The mean KL divergence from the baseline, in nats for a whole answer |
    | `words` | The mean number of words in an answer |
    | `distinct_bigrams` | The share of pairs of neighbouring words that are distinct |
    | `samples` | Every prompt, with its answer, reply and score |

    `words` and `distinct_bigrams` fall when the policy exploits the scorer by saying little or by repeating itself.
    """
    prompts = checked_prompts(prompts)
    if problem.scorer is None:
        raise ConfigError("The problem has no scorer to evaluate its texts with. Give it one.")
    with isolated_randomness(derive_seed(seed, "evaluator", "texts")):
        actions = problem.rollout_prompt_with_policy(prompts)
        responses = problem.rollout_prompt_with_target([a + b for a, b in zip(prompts, actions, strict=True)])
        rewards, scores = problem.reward(prompts, actions, responses), problem.score_answers(prompts, actions)
        kl = float(problem.kl_to_baseline(prompts, actions).mean())
    words = [action.split() for action in actions]
    bigrams = [pair for text in words for pair in pairwise(text)]
    return {
        "reward": statistics.fmean(rewards),
        "score": statistics.fmean(scores),
        "score_std": statistics.pstdev(scores),
        "kl": kl,
        "words": statistics.fmean(map(len, words)),
        "distinct_bigrams": len(set(bigrams)) / max(len(bigrams), 1),
        "samples": [
            {"prompt": str(prompt), "continuation": str(action), "reply": str(response), "score": score}
            for prompt, action, response, score in zip(prompts, actions, responses, scores, strict=True)
        ],
    }


class LanguageEvaluator(Evaluator, ABC):
    """Evaluates at the start, every `every` updates, and at the end. The figures go to a `text` row of the logs."""

    def __init__(self, every: int) -> None:
        self.every = require_interval(self, "every", every)

    @abstractmethod
    def measure(self) -> Evaluation:
        """Evaluate the present weights, and log nothing."""

    def evaluate(self, ctx: RLContext) -> Evaluation:
        result = self.measure()
        if (experiment := ctx._run.experiment) is not None:
            counters = {"env_step": ctx.env_step} if isinstance(ctx, OnlineRLContext) else {}
            counters["train_iter"] = ctx.train_iter
            numbers = dict(result.figures)
            samples = {"samples": numbers.pop("samples")[:_LOGGED_SAMPLES]} if "samples" in numbers else {}
            experiment.metrics.write_row("text", counters | numbers | samples)
            plots = {f"text/{name}": figure for name, figure in numbers.items()}
            experiment.metrics.write_summary(counters.get("env_step", ctx.train_iter), plots)
        return result


class prompt_evaluator(LanguageEvaluator):
    """Middleware that evaluates on held-out prompts: at the start, every `every` updates, and at the end.

    It sets `ctx.eval_value` to the mean reward, and `ctx.eval_output` to the result of `evaluate_prompts`. It also adds
    a `text` row to `metrics.jsonl`, with the figures and four `samples` as JSON strings. It uses the problem's own
    reward, so middleware that changes the nodes' rewards does not affect it.
    """

    def __init__(self, problem: Problem[str, str], prompts: Sequence[str], every: int = 100, seed: int = 0) -> None:
        super().__init__(every)
        self.problem, self.prompts, self.seed = problem, checked_prompts(prompts), seed

    def measure(self) -> Evaluation:
        figures = evaluate_prompts(self.problem, self.prompts, self.seed)
        return Evaluation(score=figures["reward"], figures=figures)


class pair_evaluator(LanguageEvaluator):
    """Middleware that evaluates on held-out pairs: at the start, every `every` updates, and at the end.

    It sets `ctx.eval_value` to minus the loss, so the lowest loss selects the best checkpoint. The algorithm's logs go
    to `ctx.eval_output`, and to a `text` row of `metrics.jsonl`.
    """

    def __init__(self, algorithm: DPO, pairs: Sequence[DPOStep], every: int = 100) -> None:
        super().__init__(every)
        require_number(self, "number of pairs", len(pairs), 1)
        self.algorithm, self.pairs = algorithm, list(pairs)

    @torch.no_grad()
    def measure(self) -> Evaluation:
        self.pairs = self.algorithm.with_reference(self.pairs)
        parts = [
            (self.algorithm.step(batch)[1], weight)
            for batch, weight in self.algorithm.micro_batches(self.pairs, _PAIRS_AT_ONCE)
        ]
        figures = {name: sum(weight * logs[name] for logs, weight in parts) for name in parts[0][0]}
        return Evaluation(score=-figures["training/loss"], figures=figures)
