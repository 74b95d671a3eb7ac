"""Which states an estimate averages over."""

import numpy as np
import pytest
import torch

from ding_like.agents.offline import FQE
from ding_like.data import Dataset
from ding_like.ope import fqe, mb_ope
from tests.ope.logs import QUICK, always

ROWS = np.arange(201)


def upsets(**marks):
    """One row in ten costs 10, the first among them."""
    upset = 1.0 * (ROWS % 10 == 0)
    return Dataset.from_columns({"obs": upset, "action": np.sin(ROWS), "reward": -10 * upset, **marks})


def paid_by_state(obs, action):
    return torch.cat([obs, -10 * obs], 1)[None], None


paid_by_state.with_reward = True


@pytest.mark.parametrize(
    "marks, value",
    [
        ({}, -1),
        ({"episode_step": ROWS + 5 * (ROWS // 100)}, -1),
        ({"terminated": ROWS == 200}, -1),
        ({"env_data_id": ROWS // 50, "truncated": ROWS % 50 == 49}, -10),
    ],
    ids=["one log", "with gaps", "with an end", "episodes"],
)
def test_a_continuous_log_counts_every_state_and_episodes_their_first(marks, value):
    data = upsets(**marks)
    assert fqe(always(0.0), data, discount=0, **QUICK | {"updates": 100}).value == pytest.approx(value, abs=0.2)
    rolled = mb_ope(always(0.0), data, discount=0, dynamics=paid_by_state, updates=1)
    assert rolled.value == pytest.approx(value, abs=0.1)


def test_the_agents_fqe_does_the_same(monkeypatch):
    estimator = FQE(lambda states: states, 1, 1, upsets(), ([4], 1))
    monkeypatch.setattr(estimator, "get_q", lambda states, _: -10 * states[:, 0])
    assert estimator.estimate() == -1
