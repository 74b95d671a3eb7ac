"""What a policy makes of prompts."""

import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from ding_like.llm.contracts import Problem
from ding_like.llm.stress_testing import checked_prompts
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, isolated_randomness


@torch.no_grad()
def evaluate_prompts(problem: Problem[str, str], prompts: Sequence[str], seed: int = 0) -> dict[str, Any]:
    """Continue each prompt once, let the target reply, and return the means, with every text under `samples`.

    `score` is of the continuation alone, and `kl` of a whole one. `words` and `distinct_bigrams`, the share of pairs of
    neighbouring words that differ, show a policy that games the scorer by saying little or by repeating itself.
    """
    prompts = checked_prompts(prompts)
    if problem.scorer is None:
        raise ConfigError("The problem has no scorer to judge its texts by. Give it one.")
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
