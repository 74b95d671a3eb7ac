"""`predict` and `evaluate`."""

import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import ding_like
from ding_like.api.predicting import rows_of
from ding_like.utils.errors import PipelineError
from tests.api.support import QUIET, Heater, dqn, ppo
from tests.entry.support import succeed

BOX = spaces.Box(0, 1, (3,))
SPACES = [
    *(BOX, spaces.Box(0, 1, ()), spaces.Box(0, 255, (3, 3, 3), np.uint8), spaces.Discrete(4)),
    *(spaces.MultiDiscrete([2, 3, 4]), spaces.Tuple([spaces.Discrete(3)] * 3), spaces.Tuple([BOX, BOX, BOX])),
    spaces.Dict(a=BOX, b=spaces.Dict(c=spaces.Discrete(2))),
    spaces.Tuple([spaces.Tuple([BOX, spaces.Discrete(2)]), spaces.Dict(a=BOX)]),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("count", [1, 3])
def test_a_batch_is_told_from_one_observation(space, count):
    space.seed(0)
    rows = [space.sample() for _ in range(count)]
    assert rows_of(rows[0], space) is None
    for batch in (rows, concatenate(space, rows, create_empty_array(space, count))):
        found = rows_of(batch, space)
        assert [spaces.flatten(space, row).tolist() for row in found] == [
            spaces.flatten(space, r).tolist() for r in rows
        ]


def test_actions_are_in_the_envs_units_alone_and_in_a_batch():
    agent, batch = ppo(), np.float32([[1, 2], [9, 1], [4, 4]])
    actions = agent.predict(batch)
    assert actions.shape == (3, 1) and np.allclose(actions, 15, atol=1)
    assert np.allclose(actions, [agent.predict(row) for row in batch])
    assert np.allclose(actions, agent.predict(pd.DataFrame(batch)))
    drawn = agent.predict(np.tile(batch[0], (200, 1)), deterministic=False)
    assert drawn.min() >= 10 and drawn.max() <= 20 and drawn.std() > 1
    assert dqn().predict(np.zeros(4)) in spaces.Discrete(2)


def test_a_recurrent_agent_keeps_a_memory_for_each_row():
    agent = ding_like.RecurrentPPO(Heater, lstm_hidden_size=4, **QUIET)
    batch = np.float32([[1, 2], [9, 1]])
    with pytest.raises(PipelineError, match="reset"):
        agent.predict(batch)
    first = agent.predict(batch, episode_start=True)
    second = agent.predict(batch, episode_start=[True, False])
    assert second[0] == first[0] and second[1] != first[1]
    with pytest.raises(PipelineError, match="remembers 2 episodes"):
        agent.predict(batch[0])
    agent.reset()
    assert np.allclose([agent.predict(batch[1]), agent.predict(batch[1])], [first[1], second[1]])


def test_an_evaluation_has_the_runs_threads_and_gives_yours_back():
    torch.set_num_threads(2)
    seen = set()
    ppo().evaluate(episodes=1, baseline=lambda obs: seen.add(torch.get_num_threads()) or [10])
    assert seen == {1} and torch.get_num_threads() == 2


def rule(obs):
    return [10 + obs[0]]


def test_scores_are_those_of_the_command_in_the_env_that_is_given():
    agent = ppo(env_kwargs={"price": 2.0}, info_keys={"cost": "sum"}).learn(16)
    agent.save("saved")
    scores, printed = agent.evaluate(episodes=4), json.loads(succeed("eval", "saved", "--episodes", "4", "--json"))
    assert (scores.return_mean, scores.cost_mean) == (printed["return_mean"], printed["cost_mean"])
    assert ding_like.load("saved").evaluate(episodes=4).cost_mean == scores.cost_mean
    assert agent.evaluate(Heater, 4).cost_mean == scores.cost_mean
    assert agent.evaluate(lambda: Heater(price=4.0), 4).cost_mean == pytest.approx(2 * scores.cost_mean)
    assert agent.evaluate(episodes=4, env_kwargs={"price": 1.0}).cost_mean == pytest.approx(scores.cost_mean / 2)


@pytest.mark.parametrize("env", [Heater, Heater()])
def test_a_baseline_plays_the_same_episodes(env):
    agent = ppo(env)
    scores, alone = agent.evaluate(baseline=rule), ding_like.evaluate(rule, env)
    assert scores.baseline.returns.tolist() == alone.returns.tolist() and alone.return_mean == pytest.approx(
        0, abs=1e-4
    )
    assert scores.difference["return"].high < 0
    assert agent.evaluate(baseline=agent).difference["return"].mean == 0


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array")])
def test_a_video_changes_no_score(env, tmp_path):
    agent = dqn(env)
    assert agent.evaluate(episodes=2, video="a.gif").return_mean == agent.evaluate(episodes=2).return_mean
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF")
