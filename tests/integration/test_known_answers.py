"""Mistakes that RL frameworks are prone to, where no test of a single package pins the answer."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ding_like
from ding_like.config import load_config
from ding_like.data import load_dataset
from ding_like.llm import DPO, DPOStep
from ding_like.policy import DQNPolicy
from ding_like.recipes import train
from ding_like.rl_utils.preference import dpo_loss
from tests.data.datasets.support import hdf5, write_table
from tests.data.test_feed import run_fetcher
from tests.entry.support import TINY, succeed, write_config
from tests.paths import ROOT
from tests.policy.test_variants import MASKED, bound, one_step
from tests.processes import python


def test_a_dueling_head_keeps_to_the_mask_in_acting_and_in_its_target():
    cfg = {"discount_factor": 0.5, "model": {"dueling": True, "encoder_hidden_size_list": [4], "head_layer_num": 0}}
    policy = bound(DQNPolicy, cfg, observations=MASKED, actions=spaces.Discrete(3))
    with torch.no_grad():
        for model in (policy.model, policy.target_model):
            for weight in model.parameters():
                # The value 13/3 and the advantages 1, 9 and 3, less their mean, give the action values 1, 9 and 3.
                weight.copy_(torch.tensor({(1,): 13 / 3, (3,): [1.0, 9.0, 3.0]}.get(weight.shape, 0.0)))
    obs = {"observation": np.zeros((200, 3), np.float32), "action_mask": np.int8([[1, 0, 1]] * 200)}
    assert set(policy.explore(obs, eps=0)["action"]) == {2} and set(policy.explore(obs, eps=1)["action"]) == {0, 2}
    # 1 + 0.5 * 3 - 1. The illegal 9 would give 4.5, and a mean of the legal advantages alone 2.67.
    assert policy.learn(one_step([1, 0, 1], False))["priority"].tolist() == pytest.approx([1.5], abs=1e-5)


@pytest.mark.parametrize(
    "cuda", [False, pytest.param(True, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU."))]
)
def test_numpy_numbers_and_a_schedule_in_the_config_leave_a_checkpoint_of_plain_data(cuda):
    learn = {"batch_size": np.int64(8), "learning_rate": {"start": np.float32(0.5), "end": np.float64(0.25)}}
    policy = TINY["policy"] | {"cuda": cuda, "discount_factor": np.float32(0.5), "learn": learn}
    train(load_config(TINY | {"seed": np.int64(3), "policy": policy, "runtime": {"executor": "eager"}}))
    content = torch.load("run/ckpt/final.pth.tar", weights_only=True)
    rate = content["policy"]["learn"]["learning_rate"]
    assert (content["policy"]["discount_factor"], rate["start"], rate["end"]) == (0.5, 0.5, 0.25)
    assert all(weight.is_cpu for weight in content["model"].values())


@pytest.mark.slow
def test_the_base_requirements_have_no_upper_bound_and_a_run_needs_no_extra():
    base = re.search(r"install_requires=\[(.*?)\]", (ROOT / "setup.py").read_text(), re.DOTALL)[1]
    requirements = re.findall(r'"(.+?)"', base)
    assert len(requirements) > 5 and all(re.fullmatch(r"[\w.-]+>=[\d.]+", each) for each in requirements)
    extras = "h5py pyarrow Box2D mujoco ale_py envpool minatar pettingzoo pygame transformers peft wandb ray"
    extras += " matplotlib optuna imageio onnx onnxscript onnxruntime minari dulwich pandas"
    program = f"import sys; sys.modules.update(dict.fromkeys({extras.split()})); from ding_like.entry.cli import main"
    done = python("-c", f"{program}; main()", "train", write_config(), "runtime.progress=false")
    assert done.stderr == "" and "Stopped by max_env_step" in done.stdout


def test_with_next_observations_a_timeout_row_stays_and_so_does_an_episode_of_one_step():
    obs = np.array([0.0, 1, 10, 11, 12, 20])[:, None]
    flags = {"terminals": [0, 1, 0, 0, 0, 1], "timeouts": [0, 0, 0, 0, 1, 0]}
    dataset = load_dataset(hdf5(observations=obs, next_observations=obs + 1, actions=obs / 9, rewards=obs, **flags))
    assert dataset.columns["next_obs"].ravel().tolist() == [1, 2, 11, 12, 13, 21]
    assert dataset.columns["terminated"].tolist() == [False, True, False, False, False, True]
    assert dataset.episode_starts.tolist() == [0, 2, 5]


@pytest.mark.slow
def test_logged_actions_keep_their_units_through_training_and_loading():
    table = {"obs": [0, 1, 2] * 4, "action": [0, 75, 100] * 4, "reward": [0] * 12, "terminated": [1] * 12}
    learn = "policy.learn={loss: mse, batch_size: 12, learning_rate: 0.02}"
    small = ("policy.model.actor_head_hidden_size=16", "max_train_iter=200", "runtime.executor=eager", "exp_name=run")
    succeed("train", "bc", f"data.path={write_table(table, 'log.csv')}", "data.action_type=continuous", learn, *small)
    act = ding_like.load_policy("run")
    assert act([1.0]).item() == pytest.approx(75, abs=2)
    # Under the loaded bounds, a critic is asked about 75 as 0.5.
    dataset, bounds = load_dataset("log.csv", action_type="continuous"), act.policy.actions.space
    ((batch, *_),) = run_fetcher(dataset, "policy.learn.batch_size=12", name="iql", iterations=1, actions=bounds)[1]
    assert set(batch.action[batch.obs[:, 0] == 1].flatten().tolist()) == {0.5}


def test_the_env_decides_the_number_of_actions_where_the_log_shows_fewer():
    Path("four_ways.py").write_text(
        "import gymnasium\n"
        "class FourWays(gymnasium.Env):\n"
        "    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(4)\n"
        "    def reset(self, **_): return self.observation_space.low, {}\n"
    )
    table = {"obs": [0.5, 1.5] * 4, "action": [0, 1] * 4, "terminated": [0, 1] * 4}
    settings = ("env.env_id=four_ways:FourWays", "env.n_evaluator_episode=0", "max_train_iter=1", "exp_name=run")
    succeed("train", "discrete_bc", f"data.path={write_table(table, 'log.csv')}", *settings, "data.holdout=0.5")
    assert ding_like.load_policy("run").policy.exploit(np.float32([[0.5]]))["logit"].shape == (1, 4)


def test_the_dpo_loss_is_exact_for_a_small_gap_and_finite_for_a_huge_one():
    # ln(1 + e^-0.2), and 0.1 * 10,000, where the log of a sigmoid that was computed first is infinite.
    gap = torch.tensor([2.0, -10_000.0], requires_grad=True)
    (loss := dpo_loss(gap, beta=0.1)).sum().backward()
    assert loss.tolist() == pytest.approx([0.598139, 1000], abs=1e-5) and gap.grad[1].item() == pytest.approx(-0.1)


def uniform_problem():
    """Four tokens, none for the start or for padding, and a model that finds all equally likely."""
    from ding_like.llm import HFProblem, Sampling
    from tests.llm import tiny

    model = tiny.model(vocab_size=4)
    for weight in model.parameters():
        weight.detach().zero_()
    options = {"sampling": Sampling(2), "target_sampling": Sampling(2), "device": "cpu"}
    return HFProblem(model, tokenizer=tiny.tokenizer(words=tiny.WORDS[:4]), **options)


def test_only_the_responses_tokens_are_scored_whatever_the_padding():
    problem = uniform_problem()
    for others in ([], [("a " * 9, " a")], [("a", " a" * 9)]):
        contexts, responses = zip(("a a a", " good a"), *others, strict=True)
        # 2 * ln(1/4). With the prompt it would be 4 or 5 times ln(1/4).
        assert problem.get_policy_logprobs(contexts, responses)[0].sum().item() == pytest.approx(-2.772589, abs=1e-5)


def test_an_answer_gets_one_end_token_which_is_scored_though_it_also_pads():
    problem = uniform_problem()
    plain, ended, empty = map(problem.ended, ("good", "good </s>", ""))
    assert (plain.ids, ended.ids, empty.ids) == ((3, 0), (3, 0), (0,))
    logs = DPO(problem).step(DPO.collate_fn([DPOStep("", ended, empty)]))[1]
    scored = [logs[f"policy/logprobs_{name}"] / math.log(1 / 4) for name in ("chosen", "rejected")]
    assert scored == pytest.approx([2, 1])
