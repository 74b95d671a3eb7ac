"""The interfaces of the harness. Nothing here assumes that states and actions are text."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, SupportsFloat, SupportsIndex, TypeVar

import torch
from torch import Tensor, nn

from ding_like.utils.errors import ConfigError, EnvError

StateT = TypeVar("StateT")
ActionT = TypeVar("ActionT")
Step = TypeVar("Step")
Batch = TypeVar("Batch")
_Number = TypeVar("_Number", bound=float)

NO_SCORER = "The problem has no scorer, so it can learn only from given pairs. Give it one."
ScoreFunction = Callable[[Sequence[Any]], Sequence[float]]


@dataclass
class Node(Generic[StateT, ActionT]):
    """One action in a context, with the target's reply and the immediate reward. `children` continue from the reply."""

    context: StateT
    action: ActionT
    response: StateT
    reward: float
    children: Sequence["Node[StateT, ActionT]"] = field(default_factory=list)


@dataclass
class Graph(Generic[StateT, ActionT]):
    """One episode: a tree of actions that starts from one context, such as a prompt."""

    context: StateT
    children: Sequence[Node[StateT, ActionT]]


def sibling_groups(graph: Graph[StateT, ActionT]) -> Iterator[Sequence[Node[StateT, ActionT]]]:
    """Yield the nodes that share a context, level by level."""
    groups = [graph.children]
    for group in groups:
        for node in group:
            if not math.isfinite(node.reward):
                raise EnvError(
                    f"The reward of the action {node.action!r:.80} is {node.reward}. Make it a finite number."
                )
        if group:
            yield group
            groups += [node.children for node in group]


class Scorer(ABC):
    """Base class for anything that rates texts. A function from a list of texts to a list of numbers works too.

    The texts are strings that also carry their prompts. If you wrap a reward model, pass them on unchanged.
    """

    @abstractmethod
    def score(self, texts: Sequence[Any]) -> Sequence[float]:
        """Return one number for each text. Higher is better."""


class FunctionScorer(Scorer):
    def __init__(self, function: object) -> None:
        if isinstance(function, type) or not callable(function):
            raise ConfigError(f"A scorer is a Scorer, or a function from texts to numbers, not {function!r:.80}.")
        self.function, self.name = function, function.__name__ if inspect.isroutine(function) else repr(function)[:80]

    def score(self, texts: Sequence[Any]) -> Sequence[float]:
        return self.function(texts)


def checked_scores(scorer: Scorer, texts: Sequence[Any]) -> list[float]:
    given = scorer.score(texts)
    name = scorer.name if isinstance(scorer, FunctionScorer) else type(scorer).__name__
    try:
        scores = [] if isinstance(given, str) else [float(score) for score in given]
    except (TypeError, ValueError):
        raise EnvError(
            f"The scorer {name} returned {given!r:.80}. It is given a list of texts, and returns one number for each."
        ) from None
    if len(scores) != len(texts):
        raise EnvError(f"The scorer {name} returned {len(scores)} scores for {len(texts)} texts. Return one for each.")
    for text, score in zip(texts, scores, strict=True):
        if not math.isfinite(score):
            raise EnvError(
                f"The scorer {name} returned {score} for {text!r:.80}. Return a finite number for every text."
            )
    return scores


class Problem(ABC, Generic[StateT, ActionT]):
    """Base class that holds the policy, the baseline (reference model), the target and the scorer.

    Only the policy trains. The target replies to the policy's actions. States and actions may be of any type.

    Log-probabilities have shape `[B, T]`. They cover only the continuations' tokens, and are 0 in the padding.
    """

    def __init__(self, scorer: Scorer | ScoreFunction | None) -> None:
        is_scorer = hasattr(scorer, "score") and not isinstance(scorer, type)
        self.scorer: Any = scorer if is_scorer or scorer is None else FunctionScorer(scorer)

    @abstractmethod
    def get_policy_logprobs(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> Tensor:
        """Return the policy's log-probability of each token, `[B, T]`, with gradients."""

    @abstractmethod
    def get_baseline_logprobs(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> Tensor:
        """Return the baseline's log-probability of each token, `[B, T]`."""

    @abstractmethod
    def get_target_logprobs(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> Tensor:
        """Return the target's log-probability of each token, `[B, T]`."""

    @abstractmethod
    def rollout_prompt_with_policy(self, xs: Sequence[StateT]) -> Sequence[ActionT]:
        """Sample the policy's continuation of each context. Return the continuations alone."""

    @abstractmethod
    def rollout_prompt_with_target(self, xs: Sequence[StateT]) -> Sequence[StateT]:
        """Sample the target's reply to each context. Return the replies alone."""

    @abstractmethod
    def advance(self, context: StateT, action: ActionT, response: StateT) -> StateT:
        """Return the next context, after an action and the reply to it."""

    @abstractmethod
    def reward(
        self, contexts: Sequence[StateT], actions: Sequence[ActionT], responses: Sequence[StateT]
    ) -> Sequence[float]:
        """Return one reward for each action."""

    @abstractmethod
    def parameters(self) -> Iterable[nn.Parameter]:
        """Return what the optimiser trains."""

    def score_answers(self, contexts: Sequence[StateT], answers: Sequence[Any]) -> list[float]:
        """Return the score of each answer to its context."""
        if self.scorer is None:
            raise ConfigError(NO_SCORER)
        return checked_scores(self.scorer, answers)

    def continuation_mask(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> Tensor:
        """Return a `[B, T]` mask that is true for tokens and false for padding.

        Override this if you can. The default runs the baseline and treats a log-probability of 0 as padding, so it
        misses any token that the baseline is certain of.
        """
        with torch.no_grad():
            return self.get_baseline_logprobs(contexts, continuations) != 0

    def side_by_side(self, first: Sequence[ActionT], second: Sequence[ActionT]) -> Sequence[ActionT]:
        """Join two lists of actions, which will be compared row by row, each pair in one context."""
        return [*first, *second]

    def sample_on_policy(self) -> None:
        """Called by algorithms that need actions drawn from exactly the distribution of `get_policy_logprobs`."""

    @torch.no_grad()
    def kl_to_baseline(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> Tensor:
        """Estimate the KL divergence of each whole continuation, which the policy has sampled, [B]."""
        ours = self.get_policy_logprobs(contexts, continuations)
        return ours.sum(1) - self.get_baseline_logprobs(contexts, continuations).sum(1)


class ValueFunctionProblem(Problem[StateT, ActionT]):
    """A `Problem` with a value head, which PPO needs. `parameters()` must include that head."""

    @abstractmethod
    def value(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> Tensor:
        """Return the value before each token, [B, T]."""

    def logprobs_and_value(self, contexts: Sequence[StateT], continuations: Sequence[ActionT]) -> tuple[Tensor, Tensor]:
        """Return the policy's log-probabilities and values. Override this if one forward pass can give both."""
        return self.get_policy_logprobs(contexts, continuations), self.value(contexts, continuations)


class Environment(ABC, Generic[StateT, ActionT]):
    """Base class for generating episodes from a `Problem`. A subclass defines `rollout`."""

    def __init__(self, problem: Problem[StateT, ActionT]) -> None:
        self.problem = problem

    @abstractmethod
    def rollout(self, seed: int | None = None) -> Graph[StateT, ActionT]:
        """Generate one episode. The same seed must give the same tree."""

    def rollouts(self, seeds: Sequence[int | None]) -> list[Graph[StateT, ActionT]]:
        """Generate one episode for each seed. Override this to generate them in a batch."""
        return [self.rollout(seed) for seed in seeds]

    def eval_rollout(self, seed: int | None = None) -> Graph[StateT, ActionT]:
        """Generate one episode for evaluation. By default this calls `rollout`."""
        return self.rollout(seed)


class Algorithm(ABC, Generic[StateT, ActionT, Step, Batch]):
    """Base class for a loss. It turns trees into training examples, called steps, and batches of steps into a loss."""

    def __init__(self, problem: Problem[StateT, ActionT]) -> None:
        self.problem = problem

    @abstractmethod
    def flatten(self, graph: Graph[StateT, ActionT]) -> Sequence[Step]:
        """Return the training examples in one tree."""

    @staticmethod
    @abstractmethod
    def collate_fn(steps: Sequence[Step]) -> Batch:
        """Join training examples into a batch."""

    @abstractmethod
    def step(self, batch: Batch) -> tuple[Tensor, dict[str, Any]]:
        """Return a scalar loss, and numbers to log."""

    def flatten_all(self, graphs: Sequence[Graph[StateT, ActionT]]) -> list[Step]:
        """Return the training examples in several trees. Override this if the trees can share forward passes."""
        return [step for graph in graphs for step in self.flatten(graph)]

    def micro_batches(self, steps: Sequence[Step], size: int) -> list[tuple[Batch, float]]:
        """Split a batch for gradient accumulation. Return each part with the weight of its loss."""
        return [(self.collate_fn(part), len(part) / len(steps)) for part in in_chunks(steps, size)]


def in_chunks(items: Sequence[Step], size: int) -> list[Sequence[Step]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def require_number(owner: object, name: str, value: _Number, low: float, strictly: bool = False) -> _Number:
    """Return an argument that is a finite number from `low` up, and whole if `low` is an `int`."""
    whole = isinstance(low, int)
    fits = isinstance(value, SupportsIndex if whole else SupportsFloat) and not isinstance(value, bool)
    if not (fits and math.isfinite(value) and (value > low if strictly else value >= low)):
        kind = f"a {'whole ' * whole}number {'above' if strictly else 'of at least'} {low:g}"
        raise ConfigError(f"{type(owner).__name__}'s {name} must be {kind}, not {value!r:.80}.")
    return value
