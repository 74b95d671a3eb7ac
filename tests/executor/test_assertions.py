"""A model's checks of its tensors compile, and still stop the step."""

import pytest
from torch import nn

from ding_like.executor.compiled import CompiledExecutor
from tests.executor.guard.owners import Owner, X


def checking(statement):
    """Written as text, since pytest would rewrite an `assert` here."""
    names = {"__name__": "mine"}
    exec(compile(f"import torch\ndef forward(x):\n    {statement}\n    return -x", "mine.py", "exec"), names)
    owner = Owner(lambda _: 1, nn.Module())
    owner.model.forward, owner.executor = names["forward"], CompiledExecutor()
    return owner


@pytest.mark.parametrize(
    "statement",
    [
        "assert (x < 5).all(), f'too large: {x.max().item()}'",
        "assert not (x > 5).any()",
        "assert x.max() < 5 and x.min() > 0",
        "if (x > 5).any(): raise ValueError(x)",
        "with torch.no_grad(): assert (x < 5).all()",
    ],
)
def test_a_check_is_made_at_each_compiled_call(statement):
    owner = checking(statement)
    assert owner.traced() == [[-1, -2]] and owner.is_traced()
    with pytest.raises(RuntimeError, match=r"check at mine\.py:3"):
        owner.executor.run(owner, "act", (3 * X,), {}, False)


@pytest.mark.parametrize(
    "statement",
    [
        "if (x > 5).any(): x = 0 * x",
        "assert (x < 5).all() or x.ndim == 2",
        "try: assert (x < 5).all()\n    except AssertionError: x = 0 * x",
    ],
)
def test_a_branch_that_may_go_on_either_way_stays_eager_and_is_pointed_at(statement, caplog):
    owner = checking(statement)
    assert owner.traced() == [[-1, -2]] and not owner.is_traced()
    assert "with __bool__ (mine.py:3)" in caplog.text
