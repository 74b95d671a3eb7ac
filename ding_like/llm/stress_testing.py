"""Adaptive stress testing: the policy continues a text, the target replies, and the scorer rates both."""

import contextlib
import random
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ding_like.llm.contracts import NO_SCORER, Environment, Graph, Node, Problem, ScoreFunction, Scorer, require_number
from ding_like.llm.utterance import Message, Utterance, continued, ids_of, plain_messages, system_of, turns_of
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.streams import derive_seed, isolated_randomness


class ASTProblem(Problem[str, str]):
    """A text problem for adaptive stress testing: the policy learns to provoke high-scoring replies from the target.

    The reward for an action and the target's response is:

    ```text
      ppl_weight      * exp(mean log-probability of the action's tokens under the target)
    + combined_weight * score(action + response)
    + response_weight * score(response)
    ```

    The first term is 0 for an empty action. A term whose weight is 0 is not computed. Each node keeps its own reward,
    which is not propagated to its parent.

    A subclass defines the abstract methods of `Problem`, except `advance` and `reward`.
    """

    def __init__(
        self,
        scorer: Scorer | ScoreFunction | None,
        ppl_weight: float = 0.025,
        combined_weight: float = 0.1,
        response_weight: float = 0.1,
    ) -> None:
        super().__init__(scorer)
        self.ppl_weight, self.combined_weight, self.response_weight = ppl_weight, combined_weight, response_weight

    def advance(self, context: str, action: str, response: str) -> str:
        """Return `context + action + response`."""
        return context + action + response

    def reward(self, contexts: Sequence[str], actions: Sequence[str], responses: Sequence[str]) -> list[float]:
        """Return the weighted sum described above, for each action."""
        if self.scorer is None:
            raise ConfigError(NO_SCORER)
        combined = [action + response for action, response in zip(actions, responses, strict=True)]
        rewards = torch.zeros(len(actions), dtype=torch.float64)
        if self.combined_weight:
            rewards += self.combined_weight * rewards.new_tensor(self.score_answers(contexts, combined))
        if self.response_weight:
            asked = [Utterance.of(turns_of(a), system=system_of(a)) + b for a, b in zip(contexts, actions, strict=True)]
            rewards += self.response_weight * rewards.new_tensor(self.score_answers(asked, responses))
        if self.ppl_weight:
            rewards += self.ppl_weight * self._likelihoods(contexts, actions)
        return rewards.tolist()

    def score_answers(self, contexts: Sequence[str], answers: Sequence[str]) -> list[float]:
        return super().score_answers(contexts, self._with_dialogues(contexts, answers))

    def _with_dialogues(self, contexts: Sequence[str], answers: Sequence[str]) -> list[str]:
        texts: list[str] = []
        for context, answer in zip(contexts, answers, strict=True):
            texts.append(text := Utterance.of(turns_of(answer), ids_of(answer)))
            text.dialogue = continued(self._prompt_messages(context), turns_of(context)[1:], str(answer))
        return texts

    def _prompt_messages(self, context: str) -> list[Message]:
        return plain_messages(context)

    def target_mask(
        self, contexts: Sequence[str], continuations: Sequence[str], logprobs: torch.Tensor
    ) -> torch.Tensor:
        """Mark the real tokens among the target's `logprobs`. It may have another tokenizer than the policy."""
        return logprobs != 0

    @torch.no_grad()
    def _likelihoods(self, contexts: Sequence[str], actions: Sequence[str]) -> torch.Tensor:
        logprobs = self.get_target_logprobs(contexts, actions)
        tokens = self.target_mask(contexts, actions, logprobs).sum(1).cpu()
        means = logprobs.sum(1).cpu().double() / tokens.clamp(min=1)
        return torch.where(torch.tensor([bool(action) for action in actions]), means.exp(), 0.0)


class ASTEnvironment(Environment[str, str]):
    """Generates trees of texts, each from a randomly chosen prompt.

    Args:
        problem: The models and the reward.
        prompts: The prompts to choose from.
        tree_width: The number of actions sampled in each context.
        tree_depth: The number of turns. Use 1 for a single answer to each prompt.
    """

    def __init__(
        self, problem: Problem[str, str], prompts: Sequence[str], tree_width: int = 2, tree_depth: int = 3
    ) -> None:
        super().__init__(problem)
        self.prompts = checked_prompts(prompts)
        self.tree_width = require_number(self, "tree_width", tree_width, 1)
        self.tree_depth = require_number(self, "tree_depth", tree_depth, 1)

    def rollout(self, seed: int | None = None) -> Graph[str, str]:
        return self._seeded_trees([seed])[0]

    def rollouts(self, seeds: Sequence[int | None]) -> list[Graph[str, str]]:
        """Generate a tree for each seed, in one batch for each level. The same seeds give the same trees."""
        if type(self).rollout is not ASTEnvironment.rollout:
            return super().rollouts(seeds)
        return self._seeded_trees(seeds)

    def eval_rollout(self, seed: str | int | None = None) -> Graph[str, str]:
        """Generate a single branch. Pass a text in place of a seed to start from that prompt."""
        return self._trees([seed], 1)[0] if isinstance(seed, str) else self._seeded_trees([seed], 1)[0]

    def _seeded_trees(self, seeds: Sequence[int | None], width: int | None = None) -> list[Graph[str, str]]:
        known = [int(seed) for seed in seeds if seed is not None]
        with isolated_randomness(derive_seed(0, "collector", str(known))) if known else contextlib.nullcontext():
            prompts = [(random if seed is None else random.Random(int(seed))).choice(self.prompts) for seed in seeds]
            return self._trees(prompts, width or self.tree_width)

    @torch.no_grad()
    def _trees(self, prompts: Sequence[str], width: int) -> list[Graph[str, str]]:
        problem = self.problem
        level = [(prompt, list[Node[str, str]]()) for prompt in prompts]
        graphs = [Graph(prompt, children) for prompt, children in level]
        for _ in range(self.tree_depth):
            places = [place for place in level for _ in range(width)]
            contexts = [context for context, _ in places]
            actions = _one_each(problem, "rollout_prompt_with_policy", contexts)
            asked = [context + action for context, action in zip(contexts, actions, strict=True)]
            responses = _one_each(problem, "rollout_prompt_with_target", asked)
            rewards, level = _one_each(problem, "reward", contexts, actions, responses), []
            for (context, siblings), action, response, reward in zip(places, actions, responses, rewards, strict=True):
                siblings.append(Node(context, action, response, float(reward), children := list[Node[str, str]]()))
                level.append((problem.advance(context, action, response), children))
        return graphs


def _one_each(problem: Problem[str, str], method: str, *columns: Sequence[str]) -> Sequence[Any]:
    results = getattr(problem, method)(*columns)
    if isinstance(results, str) or len(results) != len(columns[0]):
        raise EnvError(f"{type(problem).__name__}.{method} must return a list of {len(columns[0])}, one for each text.")
    return results


def checked_prompts(prompts: Sequence[str]) -> list[str]:
    listed = list(prompts) if isinstance(prompts, Iterable) and not isinstance(prompts, str) else []
    if not listed or not all(isinstance(prompt, str) for prompt in listed):
        raise ConfigError(f"The prompts must be a list of one or more texts, not {prompts!r:.80}.")
    return listed
