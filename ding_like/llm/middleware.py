"""The harness's training, as middleware of a task."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.framework.context import OfflineRLContext, OnlineRLContext, RLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.collecting import COUNTER_KEYS, Collection, Collector, episode_record
from ding_like.llm.contracts import Algorithm, Environment, Graph, in_chunks, require_number, sibling_groups
from ding_like.llm.harness import episode_seeds
from ding_like.llm.preference import DPO, DPOStep
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError, TrainingError
from ding_like.utils.state import State
from ding_like.utils.streams import random_stream

PROMPTS_CHANGED = "The prompts have changed."
_NUMERIC = (int, float, np.number, np.bool_, np.ndarray, Tensor)
_PATIENCE = 20
"""Rollouts in a row that may give nothing to learn from."""


def checksum(items: Iterable[object]) -> int:
    total = 0
    for item in items:
        total = zlib.crc32(repr(item).encode(), total) if isinstance(item, str) else total
    return total


def _rewards(graph: Graph) -> list[float]:
    return [float(node.reward) for group in sibling_groups(graph) for node in group]


class _TreeEpisode(dict[str, Any]):
    """An entry of `ctx.finished_episodes`, whose return follows the tree's rewards unless a middleware has set it."""

    def __init__(self, graph: Graph, env_step: int) -> None:
        length = len(_rewards(graph))
        self.graph, self._own_return = graph, math.nan
        super().__init__(episode_record(env_step + length, self._own_return, length))
        self.update_return(graph)

    def update_return(self, graph: Graph) -> None:
        if self["episode_return"] is self._own_return:
            self["episode_return"] = self._own_return = sum(rewards := _rewards(graph)) / max(len(rewards), 1)


def _update_returns(ctx: OnlineRLContext) -> None:
    """A middleware may have changed the nodes' rewards, or put new trees in the place of the collector's."""
    episodes = [each for each in ctx.finished_episodes if isinstance(each, _TreeEpisode)]
    graphs = getattr(ctx, "graphs", None) or ()
    for place, episode in enumerate(episodes):
        episode.update_return(graphs[place] if len(graphs) == len(episodes) else episode.graph)


class TreeCollector(Collector):
    """Middleware that generates `episodes` trees in each iteration, and puts them in `ctx.graphs`.

    Each node adds one to `ctx.env_step`, and each tree adds one to `ctx.env_episode`. A later middleware may change the
    nodes' rewards. The learner then uses the changed rewards, and their mean is logged as the episode's return.
    """

    writes = ("graphs", *COUNTER_KEYS)

    def __init__(self, environment: Environment, episodes: int = 32, seed: int = 0) -> None:
        self.environment, self.episodes, self.seed = environment, require_number(self, "episodes", episodes, 1), seed
        self.inexact: list[str] = []

    def collect(self, ctx: OnlineRLContext) -> Collection:
        ctx.graphs = self.environment.rollouts(episode_seeds(self.seed, self.episodes, ctx.env_episode))
        episodes, steps = [], 0
        for graph in ctx.graphs:
            episodes.append(_TreeEpisode(graph, ctx.env_step + steps))
            steps += episodes[-1]["episode_length"]
        return Collection(steps, episodes)

    def on_iteration_end(self, ctx: OnlineRLContext) -> None:
        _update_returns(ctx)

    def state_dict(self) -> State:
        return {"prompts": checksum(getattr(self.environment, "prompts", ()))}

    def load_state_dict(self, state: State) -> None:
        if state != self.state_dict():
            self.inexact.append(PROMPTS_CHANGED)


class PairFetcher(Middleware):
    """Middleware that puts a batch of preference pairs in `ctx.train_data`. Use it with an `OfflineRLContext`.

    The pairs are shuffled in each epoch, and `ctx.train_epoch` counts the epochs. The baseline reads each pair once,
    when the pair is first drawn.
    """

    role = Role.LEARNER
    writes = ("train_data", "train_epoch", "trained_env_step")

    def __init__(self, algorithm: DPO, pairs: Sequence[DPOStep], batch_size: int = 8, seed: int = 0) -> None:
        if not isinstance(algorithm, DPO):
            raise ConfigError(f"Only DPO and IPO learn from pairs, not {type(algorithm).__name__}.")
        self.algorithm, self.pairs, self.seed = algorithm, list(pairs), seed
        require_number(self, "number of pairs", len(self.pairs), 1)
        self.batch_size = require_number(self, "batch_size", batch_size, 1)
        self._reference, self._drawn = np.full((len(self.pairs), 2), np.nan), 0
        self._order = -1, np.empty(0, np.int64)
        self.inexact: list[str] = []
        texts = (text for pair in self.pairs for text in (pair.prefix, pair.suffix_pos, pair.suffix_neg))
        # The saved log-probabilities belong to these exact tokens, with or without one at the end.
        self._identity = checksum(part for text in texts for part in (text, repr(getattr(text, "ids", None))))

    def __call__(self, ctx: OfflineRLContext) -> None:
        epoch, start = divmod(self._drawn, len(self.pairs))
        if self._order[0] != epoch:
            self._order = epoch, random_stream(self.seed, "learner", "pairs", epoch).permutation(len(self.pairs))
        rows = self._order[1][start : start + self.batch_size]
        if len(new := rows[np.isnan(self._reference[rows, 0])]):
            read = self.algorithm.with_reference([self.pairs[row] for row in new])
            self._reference[new] = [step.reference for step in read]
        ctx.train_data = [replace(self.pairs[row], reference=tuple(self._reference[row].tolist())) for row in rows]
        self._drawn += len(rows)
        ctx.trained_env_step, ctx.train_epoch = self._drawn, self._drawn // len(self.pairs)

    def state_dict(self) -> State:
        return {"version": 2, "pairs": self._identity, "reference": self._reference, "drawn": self._drawn}

    def load_state_dict(self, state: State) -> None:
        is_same = state["pairs"] == self._identity
        if state["reference"].shape != self._reference.shape or ("version" in state and not is_same):
            raise CheckpointError(
                "The run began with other pairs or another data.append_eos. Restore them, or start a new run."
            )
        self._reference, self._drawn = np.array(state["reference"]), state["drawn"]
        if "version" not in state:  # Its log-probabilities may be of texts with a doubled template or end token.
            rows = np.flatnonzero(~np.isnan(self._reference[:, 0]))
            read = self.algorithm.with_reference([self.pairs[row] for row in rows])
            fresh = np.array([step.reference for step in read]).reshape(-1, 2)
            if not (is_same and np.allclose(fresh, self._reference[rows], rtol=1e-5, atol=1e-4)):
                self._reference[rows] = fresh
                self.inexact.append(
                    "The pairs give other tokens than they did, so the reference model has scored them again."
                )


class LanguageLearner(Middleware):
    """Middleware that updates the model from `ctx.train_data` or, if that is not set, from the trees in `ctx.graphs`.

    It writes `ctx.train_data`, `ctx.train_output` and `ctx.train_iter`. The optimiser and the weights that it trains
    are saved for resuming. Twenty rollouts in a row with nothing to learn from are an error. That happens with DPO,
    IPO and GRPO if no prompt's answers differ in their rewards.

    Args:
        algorithm: Computes the loss.
        optimizer: An optimiser over `problem.parameters()`.
        batch_size: The number of pairs or nodes in an update.
        micro_batch_size: Accumulate gradients over parts of this size, to save memory. The update is the same, and the
            logs are averaged over the parts.
        epochs: The number of passes over each rollout.
        max_grad_norm: Clip the gradient to this norm. None turns clipping off.
        seed: Seeds the shuffling.
    """

    role = Role.LEARNER
    reads = ("graphs|train_data",)
    writes = ("train_data", "train_output", "train_iter")

    def __init__(
        self,
        algorithm: Algorithm,
        optimizer: torch.optim.Optimizer,
        batch_size: int = 8,
        *,
        micro_batch_size: int | None = None,
        epochs: int = 1,
        max_grad_norm: float | None = 1.0,
        seed: int = 0,
    ) -> None:
        self.algorithm, self.optimizer, self.max_grad_norm = algorithm, optimizer, max_grad_norm
        if max_grad_norm is not None:  # Clipping to a negative norm would reverse the gradient.
            require_number(self, "max_grad_norm", max_grad_norm, 0.0, strictly=True)
        self.batch_size = require_number(self, "batch_size", batch_size, 1)
        self.micro_batch_size = require_number(self, "micro_batch_size", micro_batch_size or batch_size, 1)
        self.epochs = require_number(self, "epochs", epochs, 1)
        self._weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._rng, self._idle = random_stream(seed, "learner", "order"), 0

    def __call__(self, ctx: RLContext) -> None:
        if isinstance(ctx, OnlineRLContext):
            _update_returns(ctx)  # Also here, for a logger that stands before the collector.
        if ctx.train_data is None:
            ctx.train_data = self.algorithm.flatten_all(ctx.graphs)
        steps, ctx.train_output = ctx.train_data, []
        self._idle = 0 if len(steps) else self._idle + 1
        if self._idle >= _PATIENCE:
            raise PipelineError(
                f"{_PATIENCE} rollouts in a row gave {type(self.algorithm).__name__} nothing to learn from. It "
                "needs answers to one prompt whose rewards differ. Check the scorer, and that tree_width is 2 or more."
            )
        for _ in range(self.epochs):
            for rows in in_chunks(self._rng.permutation(len(steps)).tolist(), self.batch_size):
                ctx.train_output.append(self._update([steps[row] for row in rows], ctx.train_iter + 1))
                ctx.train_iter += 1

    def _update(self, steps: list[Any], number: int) -> dict[str, Any]:
        logs: dict[str, Any] = defaultdict(float)
        self.optimizer.zero_grad()
        for batch, weight in self.algorithm.micro_batches(steps, self.micro_batch_size):
            loss, part = self.algorithm.step(batch)
            (weight * loss).backward()
            for name, value in (part | {"total_loss": loss.detach()}).items():
                is_number = isinstance(value, _NUMERIC) and not np.ndim(value)
                logs[name] = logs[name] + weight * float(value) if is_number else value
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights, self.max_grad_norm or math.inf))
        if not math.isfinite(norm + logs["total_loss"]):
            raise TrainingError(
                f"Update {number} has the loss {logs['total_loss']} and a gradient of norm {norm}. Lower the "
                "learning rate."
            )
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {**logs, "grad_norm": norm, "cur_lr": float(self.optimizer.param_groups[0]["lr"])}

    def state_dict(self) -> State:
        weights = [weight.detach() for weight in self._weights]
        progress = {"noise": self._rng.bit_generator.state, "idle": self._idle}
        return {"weights": weights, "optimizer": self.optimizer.state_dict(), **progress}

    def load_state_dict(self, state: State) -> None:
        if [saved.shape for saved in state["weights"]] != [weight.shape for weight in self._weights]:
            raise CheckpointError("The snapshot holds the weights of another model. Resume with the one it began with.")
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.detach().copy_(saved)
        self.optimizer.load_state_dict(state["optimizer"])
        self._rng.bit_generator.state, self._idle = state["noise"], state["idle"]
