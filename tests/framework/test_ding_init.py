"""What `ding_init` checks, and what a script without it is told."""

from pathlib import Path

import pytest

from ding_like.framework import ding_init
from ding_like.framework import middleware as stock
from ding_like.utils import ConfigError, PipelineError
from tests.framework.support import config, counters, policy_for, run, train


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cfg: setattr(cfg.policy.learn, "learning_rat", 1), "Did you mean 'policy.learn.learning_rate'"),
        (lambda cfg: setattr(cfg.env, "stop_valu", 1), "Did you mean 'env.stop_value'"),
        (lambda cfg: setattr(cfg.runtime, "resum", True), "Did you mean 'runtime.resume'"),
        (lambda cfg: setattr(cfg, "max_env_step", "many"), "max_env_step should be"),
    ],
)
def test_a_mistake_made_after_compiling_is_refused(change, message):
    change(cfg := config())
    with pytest.raises(ConfigError, match=message):
        ding_init(cfg)
    assert not Path("run").exists()


def test_a_script_may_set_the_shapes_of_the_env_that_it_wraps():
    cfg = config("env.kwargs.length=5")
    cfg.policy.model.obs_shape = 7
    ding_init(cfg)
    assert (cfg.policy.model.obs_shape, cfg.env.env_id) == (7, config().env.env_id)


def test_resuming_without_ding_init_is_refused():
    cfg = config("runtime.resume=true")
    with pytest.raises(PipelineError, match=r"Call ding_init\(cfg\) before building StepCollector"):
        stock.StepCollector(cfg, policy_for(cfg).collect_mode, counters())


def test_a_resumed_script_may_evaluate_in_a_later_task():
    train(config("max_env_step=4"))
    policy, _ = train(cfg := config("max_env_step=8", "runtime.resume=true"))
    assert run(stock.interaction_evaluator(cfg, policy.eval_mode, counters())).last_eval_value == 3
