"""A problem whose model is a table of logits: one row for each position, one column for each letter."""

import torch
from torch import nn

from ding_like.llm import ASTProblem, Graph, Node, ValueFunctionProblem

LETTERS = "abc"


def count_a(texts):
    return [text.count("a") + 0.31 * text.count("b") for text in texts]


class Table(ASTProblem, ValueFunctionProblem):
    def __init__(self, scorer=count_a, padding=0, length=4, **weights):
        super().__init__(scorer, **weights)
        self.logits, self.values = nn.Parameter(torch.zeros(8, 3)), nn.Parameter(torch.zeros(8))
        self.baseline, self.padding, self.length = torch.zeros(8, 3), padding, length
        self.calls = []

    def parameters(self):
        return [self.logits, self.values]

    def _padded(self, rows):
        return nn.functional.pad(nn.utils.rnn.pad_sequence(rows, batch_first=True), (0, self.padding))

    def _logprobs(self, logits, texts):
        chosen = ([LETTERS.index(letter) for letter in text] for text in texts)
        return self._padded([logits.log_softmax(1)[range(len(row)), row] for row in chosen])

    def get_policy_logprobs(self, contexts, continuations):
        return self._logprobs(self.logits, continuations)

    def get_baseline_logprobs(self, contexts, continuations):
        self.calls.append(("baseline", len(contexts)))
        return self._logprobs(self.baseline, continuations)

    def get_target_logprobs(self, contexts, continuations):
        return self._logprobs(self.baseline, continuations)

    def continuation_mask(self, contexts, continuations):
        return self._padded([torch.ones(len(text), dtype=torch.bool) for text in continuations])

    def value(self, contexts, continuations):
        return self._padded([self.values[: len(text)] for text in continuations])

    def _sample(self, logits, count):
        drawn = torch.multinomial(logits[: self.length].softmax(1), count, replacement=True).T
        return ["".join(LETTERS[index] for index in row) for row in drawn]

    def rollout_prompt_with_policy(self, xs):
        self.calls.append(("policy", len(xs)))
        return self._sample(self.logits, len(xs))

    def rollout_prompt_with_target(self, xs):
        self.asked = list(xs)
        return self._sample(self.baseline, len(xs))


def siblings(*actions_and_rewards):
    return Graph("x", [Node("x", action, "", reward, []) for action, reward in actions_and_rewards])


def step_on(algorithm, graph):
    return algorithm.step(algorithm.collate_fn(algorithm.flatten(graph)))
