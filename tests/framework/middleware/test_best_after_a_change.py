"""A score is only compared with those that were measured in the same way."""

import math
from pathlib import Path

import pytest
import torch

from tests.entry.support import succeed, write_config
from tests.framework.support import config, result, train

RESUME = "runtime.resume=true"


def checkpoint(name="eval"):
    return torch.load(f"run/ckpt/{name}.pth.tar", weights_only=True)


def lasting(length, *overrides, steps=8):
    """Every episode scores its length."""
    return config(f"env.kwargs.length={length}", f"max_env_step={steps}", *overrides)


@pytest.mark.parametrize("budget", [8, 16])
def test_the_best_is_judged_afresh_in_a_changed_env_and_the_old_one_is_kept(budget, caplog):
    train(lasting(9))
    train(lasting(2, RESUME, steps=budget))
    assert (checkpoint()["eval_value"], checkpoint()["env_step"]) == (2, budget)
    assert checkpoint("eval_until_2")["eval_value"] == 9
    assert "not comparable" in caplog.text


def test_a_run_that_had_solved_its_env_trains_on_in_a_harder_one():
    train(lasting(9, "env.stop_value=5"))
    train(lasting(2, RESUME, "env.stop_value=5", steps=16))
    assert (result()["stop_reason"], result()["env_step"]) == ("max_env_step", 16)


def test_settings_that_leave_the_score_alone_leave_the_best():
    train(lasting(9))
    train(lasting(9, RESUME, "env.n_evaluator_episode=2", "env.evaluator_env_num=2", steps=16))
    assert sorted(path.name for path in Path("run/ckpt").iterdir()) == ["eval.pth.tar", "final.pth.tar"]


def test_a_checkpoint_without_a_recorded_setup_is_compared_by_its_settings():
    train(lasting(9))
    content = checkpoint()
    del content["yardstick"]
    torch.save(content, "run/ckpt/eval.pth.tar")
    train(lasting(2, RESUME))
    assert checkpoint()["eval_value"] == 2


def charge(ctx, fee):
    if ctx.eval_value > -math.inf:
        ctx.eval_value -= fee


@pytest.mark.slow
def test_a_change_to_the_middleware_that_scores_is_a_change_of_measure():
    succeed("train", write_config(middleware=[{"use": f"{__name__}:charge", "args": {"fee": 0}}]))
    succeed("resume", "run", "middleware.0.args.fee=1000")
    assert checkpoint()["eval_value"] < 0


@pytest.mark.slow
def test_evaluation_may_be_turned_off_and_on_again_at_a_resume():
    succeed("train", write_config())
    succeed("resume", "run", "max_env_step=96", "env.n_evaluator_episode=0")
    succeed("resume", "run", "max_env_step=128", "env.n_evaluator_episode=1")
    assert result()["last_eval_iter"] == result()["train_iter"] > 0


def test_a_best_checkpoint_that_was_deleted_is_written_again():
    def spoil(ctx):
        Path("run/ckpt/eval.pth.tar").unlink(missing_ok=True)
        charge(ctx, ctx.train_iter)

    train(lasting(9), spoil)
    assert checkpoint()["eval_value"] == 9 - 2
