"""The environment, the harness and its logs."""

import logging
import math
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ding_like.llm import DPO, GRPO, IPO, PPO, ASTEnvironment, Environment, Graph, Harness, Node, Problem, Scorer
from ding_like.utils import ConfigError, EnvError
from tests.llm.table import Table
from tests.processes import python

PROMPTS = [f"p{number}" for number in range(50)]


def test_the_reward_takes_the_mean_log_probability_and_none_for_an_empty_action():
    class Length(Scorer):
        def score(self, texts):
            return [len(text) for text in texts]

    # Each token has the chance 1/3, whatever their number.
    rewards = Table(Length()).reward(["x"] * 2, ["abca", ""], ["cc", "b"])
    assert rewards == pytest.approx([0.025 / 3 + 0.1 * 6 + 0.1 * 2, 0.1 + 0.1])


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (lambda texts: [math.nan] * len(texts), "returned nan for 'ab'"),
        (lambda texts: [1.0, 2.0], "2 scores for 1 texts"),
        (lambda texts: 1.0, "returns one number for each"),
        (lambda texts: [{"label": "POSITIVE"}], "returns one number for each"),
    ],
)
def test_a_bad_scorer_is_named(scorer, message):
    with pytest.raises(EnvError, match=message):
        Table(scorer).reward(["x"], ["a"], ["b"])


def test_a_scorer_may_be_a_network_and_need_not_inherit():
    class Network(Scorer, torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0))

        def score(self, texts):
            return [self.weight.item() * len(text) for text in texts]

    for scorer in (Network(), SimpleNamespace(score=Network().score)):
        assert Table(scorer).score_answers(["x"], ["abc"]) == [6]
    for wrong in (Network, "positive"):
        with pytest.raises(ConfigError, match="A scorer is a Scorer, or a function"):
            Table(wrong)


def test_a_tree_follows_its_contexts_and_its_seed():
    environment = ASTEnvironment(problem := Table(), PROMPTS, tree_depth=2)
    state = torch.get_rng_state(), random.getstate()
    graph = environment.rollout(0)
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == random.getstate()
    leaves = [leaf for node in graph.children for leaf in node.children]
    assert problem.asked == [leaf.context + leaf.action for leaf in leaves] and not any(
        leaf.children for leaf in leaves
    )
    for node in graph.children:
        assert node.context == graph.context in PROMPTS
        assert {leaf.context for leaf in node.children} == {node.context + node.action + node.response}
        assert [node.reward] == pytest.approx(problem.reward([node.context], [node.action], [node.response]))
    assert graph == environment.rollout(0) != environment.rollout(1) and environment.rollout() != environment.rollout()
    branch = environment.eval_rollout("my own")
    assert branch.context == "my own" and [len(branch.children), len(branch.children[0].children)] == [1, 1]


@pytest.mark.parametrize("arguments", [([],), ("text",), ([1],), (["x"], 0), (["x"], 2, 1.5)])
def test_bad_prompts_and_sizes_are_refused(arguments):
    with pytest.raises(ConfigError):
        ASTEnvironment(Table(), *arguments)


def harness_of(kind=PPO, problem=None, episodes=8, **options):
    problem = problem or Table()
    return Harness(
        ASTEnvironment(problem, PROMPTS, tree_depth=2), kind(problem), episodes, **{"use_wandb": False} | options
    )


def test_experience_makes_each_level_of_all_episodes_at_once():
    harness = harness_of(dataloader_kwargs={"batch_size": 5, "shuffle": True})
    batches = harness.experience(seed=0)
    assert harness.algorithm.problem.calls == [("policy", 16), ("policy", 32), ("baseline", 48)]
    first = [batch.prefixes for batch in batches]
    assert [len(each) for each in first] == [5] * 9 + [3] and list(batches) == []
    assert len({prefix for each in first for prefix in each if prefix in PROMPTS}) > 5
    again, other = ([batch.prefixes for batch in harness.experience(seed)] for seed in (0, 1))
    assert first == again != other
    assert len(next(harness_of().experience()).prefixes) == 1


def test_tied_scores_give_no_batches():
    problem = Table(lambda texts: [1.0] * len(texts), ppl_weight=0)
    assert list(harness_of(DPO, problem, dataloader_kwargs={"shuffle": True}).experience()) == []


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("kind", [DPO, IPO, PPO, GRPO])
def test_each_algorithm_learns_the_best_letter(kind):
    problem = Table(combined_weight=1, response_weight=-1)
    harness = harness_of(kind, problem, dataloader_kwargs={"batch_size": 24})
    optimizer = torch.optim.Adam(problem.parameters(), lr=0.15)
    for seed in range(15):
        for batch in harness.experience(seed):
            harness.step(batch)[0].backward()
            optimizer.step()
            optimizer.zero_grad()
    assert problem.logits[:4].softmax(1)[:, 0].mean() > 0.75


class Dials(Problem, Environment):
    """No text: a state is a number, and an action a tensor of two choices."""

    def __init__(self):
        self.logits = torch.nn.Parameter(torch.zeros(2, 4))

    def get_policy_logprobs(self, contexts, continuations):
        return self.logits.log_softmax(1)[torch.arange(2), torch.stack(list(continuations))]

    def get_baseline_logprobs(self, contexts, continuations):
        return torch.full((len(contexts), 2), math.log(0.25))

    def parameters(self):
        return [self.logits]

    def rollout(self, seed=None):
        draws = torch.multinomial(self.logits.softmax(1), 4, True, generator=torch.Generator().manual_seed(seed)).T
        return Graph(0, [Node(0, action, 0, float(action[0] - action[1]), []) for action in draws])

    get_target_logprobs = rollout_prompt_with_policy = rollout_prompt_with_target = advance = reward = None


@pytest.mark.parametrize("kind", [DPO, GRPO])
def test_it_works_for_things_other_than_text(kind):
    harness = Harness(dials := Dials(), kind(dials), 8, use_wandb=False, dataloader_kwargs={"batch_size": 32})
    optimizer = torch.optim.Adam(dials.parameters(), lr=0.2)
    for batch in (batch for seed in range(12) for batch in harness.experience(seed)):
        optimizer.zero_grad()
        harness.step(batch)[0].backward()
        optimizer.step()
    assert dials.logits.argmax(1).tolist() == [3, 0]


def test_importing_needs_no_transformers():
    python("-c", "import sys, ding_like.llm; assert not {'transformers', 'peft', 'wandb'} & sys.modules.keys()")


@pytest.fixture
def no_account(monkeypatch, tmp_path):
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def test_nothing_goes_to_wandb_unless_asked():
    assert Harness(ASTEnvironment(problem := Table(), PROMPTS), DPO(problem)).wandb is None


def test_without_wandb_it_warns_once_and_still_logs(no_account, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "wandb", None)
    caplog.set_level(logging.INFO, "ding_like")
    harness = harness_of(use_wandb=True)
    for _ in range(2):
        harness.log_current_step({"text": "\x1b[2J\n"})
    assert caplog.text.count("the package is missing") == 1 and caplog.text.count(r"{'text': '\x1b[2J\n'}") == 2
    assert harness.wandb_kwargs == harness.dataloader_kwargs == {}


def test_wandb_gets_the_logs_in_its_offline_mode(no_account):
    wandb = pytest.importorskip("wandb")
    given = {"mode": "offline", "project": "test", "config": {"beta": 0.1}}
    harness = harness_of(DPO, use_wandb=True, wandb_kwargs=given)
    try:
        harness.log_current_step(harness.step(next(harness.experience(0)))[1])
        assert harness.wandb.run.summary["training/loss"] == pytest.approx(math.log(2))
    finally:
        harness.wandb.finish()
        wandb.teardown()
    assert given == {"mode": "offline", "project": "test", "config": {"beta": 0.1}}
    assert b"reward/reward_margin" in next(Path("wandb").glob("offline-run-*/*.wandb")).read_bytes()
