"""The four losses, against values worked out by hand."""

import math

import pytest
import torch

from ding_like.llm import DPO, GRPO, IPO, PPO, ASTEnvironment, DPOStep, Graph, Node, Problem
from ding_like.utils import ConfigError, EnvError, PipelineError
from tests.llm.table import Table, siblings, step_on

ALL = [DPO, IPO, PPO, GRPO]
LN2, LN3 = math.log(2), math.log(3)


def set_chances(problem, position, chances):
    with torch.no_grad():
        problem.logits[position] = torch.tensor(chances).log()


def test_a_tree_of_width_two_and_depth_three():
    problem = Table(lambda texts: torch.rand(len(texts)).tolist(), length=8)
    graph = ASTEnvironment(problem, ["x"]).rollout(0)
    assert [len(kind(problem).flatten(graph)) for kind in ALL] == [7, 7, 14, 14]
    chain = ASTEnvironment(problem, ["x"], tree_width=1).rollout(0)
    assert [len(kind(problem).flatten(chain)) for kind in ALL] == [0, 0, 3, 0]


def test_pairs_are_the_best_and_the_worst_and_skipped_groups_are_still_descended():
    deeper = siblings(("a", 2), ("b", 3), ("c", 1)).children
    graph = Graph("x", [Node("x", "a", "", 1, deeper), Node("x", "b", "", 1, siblings(("a", 1), ("a", 2)).children)])
    assert DPO(Table()).flatten(graph) == [DPOStep("x", "b", "c")]
    with pytest.raises(EnvError, match="reward of the action 'a' is nan"):
        DPO(Table()).flatten(siblings(("a", math.nan), ("b", 1)))


@pytest.mark.parametrize(("kind", "expected"), [(DPO, LN2), (IPO, 25)])
def test_at_the_baseline(kind, expected):
    loss, logs = step_on(kind(problem := Table()), siblings(("ab", 1), ("c", 0)))
    loss.backward()
    assert loss.item() == pytest.approx(expected) and logs["reward/reward_margin"] == 0 and problem.logits.grad.any()


def test_dpo_sums_over_tokens_and_ipo_averages():
    problem, graph = Table(), siblings(("aa", 1), ("b", 0))
    set_chances(problem, 0, [2 / 3, 1 / 6, 1 / 6])
    # Against chances of 1/3, "aa" has the log-ratios ln 2 and 0, and "b" has -ln 2.
    loss, logs = step_on(DPO(problem, beta=0.5), graph)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-0.5 * 2 * LN2)))
    assert logs == pytest.approx(
        {
            "training/loss": math.log(1.5),
            "reward/chosen_rewards": LN2 / 2,
            "reward/rejected_rewards": -LN2 / 2,
            "reward/reward_margin": LN2,
            "reward/reward_accuracies": 1,
            "policy/logprobs_chosen": math.log(2 / 9),
            "policy/logprobs_rejected": math.log(1 / 6),
            "ref/logprobs_chosen": -2 * LN3,
            "ref/logprobs_rejected": -LN3,
        },
        rel=1e-5,
    )
    assert step_on(IPO(problem, beta=0.25), graph)[0].item() == pytest.approx((1.5 * LN2 - 2) ** 2, rel=1e-5)


@pytest.mark.parametrize(("kind", "gap"), [(DPO, LN3 / 0.5), (IPO, 1 / (4 * 0.5))])
def test_a_pair_preferred_three_times_to_one_converges(kind, gap):
    algorithm = kind(problem := Table(), beta=0.5)
    batch = algorithm.collate_fn([DPOStep("x", "a", "b")] * 3 + [DPOStep("x", "b", "a")])
    optimizer = torch.optim.SGD(problem.parameters(), lr=4 if kind is DPO else 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        algorithm.step(batch)[0].backward()
        optimizer.step()
    assert (problem.logits[0, 0] - problem.logits[0, 1]).item() == pytest.approx(gap, abs=1e-3)


def test_ppos_returns_advantages_and_losses():
    problem = Table()
    set_chances(problem, 0, [2 / 3, 1 / 6, 1 / 6])
    set_chances(problem, 1, [1 / 6, 2 / 3, 1 / 6])
    with torch.no_grad():
        problem.values[:2] = torch.tensor([1.0, 0.5])
    algorithm = PPO(problem, clip_range=0.2, vf_loss_coef=0.5, kl_coef=1 / LN2)
    batch = algorithm.collate_fn(algorithm.flatten(siblings(("ab", 4), ("c", 1))))
    # The log-ratios are ln 2, ln 2 and -ln 2, so the returns are 4 - 2, 4 - 1 and 1 + 1. Less the values, that is
    # 1, 2.5 and 1, which standardise to (-1, 2, -1) / sqrt(3). The first ratios are 1, so their mean is 0.
    loss, logs = algorithm.step(batch)
    assert logs == pytest.approx(
        {
            "training/loss": 0.5 * 8.25 / 3,
            "training/policy_loss": 0,
            "training/value_loss": (1 + 6.25 + 1) / 3,
            "reward/mean_reward": 2.5,
            "reward/std_reward": 1.5,
            "policy/logprobs": math.log(2 / 3 * 2 / 3 / 6) / 3,
            "ref/logprobs": -LN3,
        },
        abs=1e-5,
    )
    loss.backward()  # Nothing flows through the advantages: the values' gradient is that of their own loss.
    assert problem.values.grad[:2].tolist() == pytest.approx([-2 / 3, -2.5 / 3])
    set_chances(problem, 1, [0.2, 0.7, 0.1])  # The ratio of "b" is now 1.05.
    assert algorithm.step(batch)[1]["training/policy_loss"] == pytest.approx(-0.05 * 2 / 3**0.5 / 3, abs=1e-5)


@pytest.mark.parametrize(("clip_range", "has_gradient"), [(0.2, True), (0.1, False)])
def test_ppo_clips_the_ratio_to_the_sampling_policy(clip_range, has_gradient):
    algorithm = PPO(problem := Table(), clip_range, kl_coef=0)
    set_chances(problem, 0, [0.6, 0.2, 0.2])
    batch = algorithm.collate_fn(algorithm.flatten(siblings(("a", 2))))
    assert algorithm.step(batch)[1]["training/policy_loss"] == pytest.approx(-2)  # One token is not standardised.
    set_chances(problem, 0, [0.69, 0.11, 0.2])
    algorithm.step(batch)[0].backward()
    assert bool(problem.logits.grad.any()) == has_gradient


def test_ppo_keeps_the_reward_of_a_lone_action():
    algorithm = PPO(problem := Table(), kl_coef=0)
    loss, logs = algorithm.step(algorithm.collate_fn(algorithm.flatten(siblings(("ab", 2)))))
    loss.backward()
    assert logs["training/policy_loss"] == pytest.approx(-2)
    assert problem.logits.grad[0].tolist() == pytest.approx([-2 / 3, 1 / 3, 1 / 3])


def test_grpo_takes_siblings_as_its_group():
    algorithm = GRPO(problem := Table(), kl_coef=0.5)
    assert algorithm.flatten(siblings(("a", 2), ("b", 2))) == []
    batch = algorithm.collate_fn(algorithm.flatten(siblings(("a", 1), ("b", 3))))
    assert batch.advantages.tolist() == pytest.approx([-1, 1], abs=1e-5)
    (loss := algorithm.step(batch)[0]).backward()
    assert loss.item() == 0 and problem.logits.grad[0].tolist() == pytest.approx([0.5, -0.5, 0], abs=1e-5)
    set_chances(problem, 0, [1 / 6, 2 / 3, 1 / 6])
    # The ratios 1/2 and 2 are clipped to 0.8 and 1.2. With d = ln 2 and -ln 2, exp d - d - 1 averages 1/4.
    assert algorithm.step(batch)[0].item() == pytest.approx(-(-0.8 + 1.2) / 2 + 0.5 / 4, abs=1e-5)


class WithoutMask(Table):
    continuation_mask = Problem.continuation_mask


def moved(kind, problem):
    """An algorithm with steps of unequal lengths, an empty one too, whose policy has since moved."""
    torch.manual_seed(0)
    algorithm = kind(problem)
    graphs = [siblings(("abca", 1), ("b", 0), ("cc", 3)), siblings(("", 2), ("ab", 1)), siblings(("c", 2), ("aab", 5))]
    steps = algorithm.flatten_all(graphs)
    with torch.no_grad():
        for weight in problem.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return algorithm, steps


@pytest.mark.parametrize("kind", ALL)
def test_padding_changes_no_loss(kind):
    runs = [moved(kind, problem) for problem in (Table(), Table(padding=3), WithoutMask(padding=1))]
    plain, *others = (algorithm.step(algorithm.collate_fn(steps))[1] for algorithm, steps in runs)
    assert others == [pytest.approx(plain, rel=1e-5)] * 2


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", ALL)
def test_micro_batches_add_up_to_the_whole_batch_and_ask_the_baseline_nothing(kind, size):
    algorithm, steps = moved(kind, problem := Table())
    problem.calls.clear()
    whole = algorithm.step(algorithm.collate_fn(steps))[0]
    parts = sum(weight * algorithm.step(batch)[0] for batch, weight in algorithm.micro_batches(steps, size))
    gradients = (torch.autograd.grad(loss, problem.logits)[0] for loss in (whole, parts))
    torch.testing.assert_close(*gradients)
    assert parts.item() == pytest.approx(whole.item(), abs=1e-6) and problem.calls == []


def test_a_subclasses_flatten_is_used_for_several_graphs_too():
    class FirstOnly(PPO):
        def flatten(self, graph):
            return super().flatten(graph)[:1]

    assert len(FirstOnly(Table()).flatten_all([siblings(("a", 1), ("b", 2))] * 3)) == 3


def test_what_the_algorithms_refuse():
    for build in (lambda: DPO(Table(), 0), lambda: PPO(Table(), -1), lambda: GRPO(Table(), kl_coef=math.nan)):
        with pytest.raises(ConfigError, match="must be a number"):
            build()
    with pytest.raises(ConfigError, match="needs a ValueFunctionProblem"):
        PPO(object())
    (step,) = (algorithm := PPO(Table())).flatten(siblings(("a", 1)))
    step.suffix = "ab"
    with pytest.raises(PipelineError, match="other tokens"):
        algorithm.step(algorithm.collate_fn([step]))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": [x.numpy()]}, lambda x: Graph(x, ())])
def test_actions_that_hold_arrays_are_compared_by_value(wrap):
    def pairs(*actions):
        nodes = [Node("x", wrap(torch.tensor(action)), "", reward) for reward, action in enumerate(actions)]
        return DPO(Table()).flatten(Graph("x", nodes))

    assert len(pairs([1, 2], [1, 3])) == 1 and not pairs([1, 2], [1, 2])
