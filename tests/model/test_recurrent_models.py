import pytest
import torch
from torch import nn

from ding_like.model import DRQN
from ding_like.model.recurrent import RecurrentEncoder
from ding_like.utils.errors import ConfigError


@pytest.mark.parametrize("cell", ["normal", "gru"])
def test_a_cell_computes_what_torchs_does(cell):
    ours, theirs = RecurrentEncoder(nn.Identity(), 3, cell, 4), (nn.GRUCell if cell == "gru" else nn.LSTMCell)(3, 4)
    rows = torch.arange(len(theirs.weight_ih)).view(-1, 4)[[0, 1, 2] if cell == "gru" else [0, 1, 3, 2]].flatten()
    with torch.no_grad():
        theirs.weight_ih.copy_(ours.from_input.weight[rows])
        theirs.bias_ih.copy_(ours.from_input.bias[rows])
        theirs.weight_hh.copy_(ours.from_state.weight[rows])
        theirs.bias_hh.copy_(ours.from_state.bias if cell == "gru" else 0)
    obs, state = torch.randn(5, 3), torch.randn(5, ours.state_size)
    expected = theirs(obs, state) if cell == "gru" else torch.cat(theirs(obs, state.chunk(2, 1)), 1)
    output, found = ours.step(ours.encode(obs), state)
    torch.testing.assert_close((output, found), (expected[:, :4], expected))


@pytest.mark.parametrize("options", [{}, {"lstm_type": "gru"}, {"res_link": True}, {"lstm_type": None}])
def test_drqn_gives_the_same_for_a_sequence_as_step_by_step(options):
    model, obs, state = DRQN(3, 2, [8], **options), torch.randn(4, 5, 3), [None] * 5
    whole = model({"obs": obs, "prev_state": None}, saved_state_timesteps=[2])
    for time in range(4):
        output = model({"obs": obs[time], "prev_state": state}, inference=True)
        state = output["next_state"]
        torch.testing.assert_close(output["logit"], whole["logit"][time])
        if time == 1:
            torch.testing.assert_close([state], whole["saved_state"])
    torch.testing.assert_close(state, whole["next_state"])
    afresh = model({"obs": obs[-1]}, inference=True)["logit"]
    assert afresh.allclose(whole["logit"][-1], atol=1e-6) == (model.state_size == 0)


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ConfigError, match="lstm_type: 'hpc' is unknown"):
        DRQN(3, 2, lstm_type="hpc")
    with pytest.raises(ConfigError, match="lstm_size out"):
        DRQN(3, 2, [8], res_link=True, lstm_size=4)
