"""A kind of run that this file alone defines and registers works with every command."""

import json

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import ding_like
from ding_like.config.kinds import RUN_KINDS, RunKind
from ding_like.config.schema import Positive, RunConfig, Section
from ding_like.framework import Middleware
from ding_like.framework import middleware as mw
from ding_like.recipes import Pipeline, Recipe, Report, Stage
from ding_like.rollout import evaluate
from ding_like.utils.streams import random_stream
from tests.entry.support import refused, result_of, rows_of, succeed, write_config
from tests.recipes.same_run import differences


class SearchConfig(Section):
    noise: Positive = 0.5
    """The standard deviation of a step in weight space."""


class SearchRunConfig(RunConfig):
    search: SearchConfig = SearchConfig()
    """Hill climbing, in place of gradients."""


class Search(RunKind):
    recipe = f"{__name__}:SearchRecipe"
    Config = SearchRunConfig
    budget = "max_train_iter"

    @classmethod
    def matches(cls, tree):
        return tree.get("search") is not None


class HillClimber(Middleware):
    """Keeps a random change of the weights if the policy then does no worse."""

    writes = ("train_iter",)
    state = ("policy", "rng", "best")

    def __init__(self, cfg, policy, envs):
        self.policy, self.envs, self.noise = policy, envs, cfg.search.noise
        self.rng, self.best = random_stream(cfg.seed, "learner", "search"), 0.0

    def __call__(self, ctx):
        weights = list(self.policy.model.parameters())
        before = parameters_to_vector(weights).detach()
        self._put(before + torch.from_numpy(self.rng.normal(0, self.noise, len(before))).float(), weights)
        self.envs.seed(0)
        score = float(evaluate(self.envs, self.policy.exploit, 1, 100, 0).returns[0])
        if score < self.best:
            self._put(before, weights)
        self.best = ctx.info_for_logging["best"] = max(self.best, score)
        ctx.train_iter += 1

    @staticmethod
    def _put(vector, weights):
        with torch.no_grad():
            for weight, values in zip(weights, vector.split([each.numel() for each in weights]), strict=True):
                weight.copy_(values.view_as(weight))


class SearchRecipe(Recipe):
    title = "Hill climbing"

    def build(self, given, cleanup):
        policy = self.build_policy(given)
        evaluator = mw.interaction_evaluator(self.cfg, policy.eval_mode, self.open_envs("evaluator", given, cleanup))
        climber = HillClimber(self.cfg, policy, self.open_envs("collector", given, cleanup))
        return Pipeline([Stage("evaluator", evaluator), Stage("learner", climber), *self.last_stages(policy)], policy)

    @classmethod
    def score(cls, path, episodes, seed, overrides):
        figures, text = super().score(path, episodes, seed, overrides)
        return Report({**figures, "found_by": "search"}, text)


CONFIG = {
    "exp_name": "run",
    "max_train_iter": 30,
    "search": {},
    "runtime": {"executor": "eager"},
    "env": {"env_id": "CartPole-v1", "n_evaluator_episode": 1, "kwargs": {"max_episode_steps": 60}},
    "policy": {"type": "dqn", "model": {"encoder_hidden_size_list": [4]}},
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(RUN_KINDS, "_entries", dict(RUN_KINDS._entries))
    RUN_KINDS.register("search")(Search)


def weights_of(run):
    return ding_like.load_policy(f"{run}/ckpt/final.pth.tar").policy.model.state_dict()


def test_it_trains_resumes_exactly_and_is_scored():
    assert "Stopped by max_train_iter" in succeed("train", write_config(CONFIG), "search.noise=1")
    best = [row["best"] for row in rows_of("run", "info")]
    assert best == sorted(best) and best[0] < best[-1]

    succeed("train", "tiny.json", "search.noise=1", "exp_name=stopped", "max_train_iter=1")
    assert differences(weights_of("run"), weights_of("stopped"))
    succeed("resume", "stopped", "max_train_iter=30")
    assert differences(weights_of("run"), weights_of("stopped")) == [] and "inexact_resume" not in result_of("stopped")

    figures = json.loads(succeed("eval", "run", "--episodes", 3, "--json"))
    assert (figures["episodes"], figures["found_by"]) == (3, "search")


def test_it_is_shown_with_its_own_keys_and_takes_a_users_middleware():
    text = succeed("show", write_config(CONFIG, middleware=[{"use": "my_middleware:note", "args": {"label": "x"}}]))
    assert "# The standard deviation of a step in weight space." in text
    assert text.index("# learner: HillClimber") < text.index("# note: note") < text.index("# termination:")


def test_its_keys_are_checked_and_what_it_does_not_support_is_refused():
    assert "Did you mean 'search.noise'?" in refused("train", write_config(CONFIG), "search.nois=1")
    assert "Hill climbing runs in one process" in refused("train", "tiny.json", "runtime.learners=2")
