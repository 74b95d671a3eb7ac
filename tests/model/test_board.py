import pytest
import torch

from ding_like.model import BoardVAC
from ding_like.utils import ConfigError


@pytest.mark.parametrize(("moves", "actions"), [("columns", 7), ("cells", 42)])
def test_the_board_network_moves_its_answer_with_the_pattern(moves, actions):
    model, boards = BoardVAC([6, 7, 2], actions, moves, kernel_sizes=[3]), torch.zeros(3, 6, 7, 2)
    boards[1, 2, 2, 0] = boards[2, 2, 3, 0] = 1
    empty, left, right = model(boards)["logit"].detach()
    assert (left - empty).abs().max() > 1e-3
    torch.testing.assert_close((left - empty).roll(1), right - empty, atol=1e-5, rtol=0)
    with pytest.raises(ConfigError, match="Set moves to other"):
        BoardVAC([6, 7, 2], 5, moves)
