"""The state of middleware, from one `learn` to the next."""

from ding_like.framework import Middleware
from tests.api.support import dqn, same_weights


class HoldsThePolicy(Middleware):
    state = ("policy",)

    def __init__(self, policy):
        self.policy = policy

    def __call__(self, ctx):
        pass


class Forgetful(Middleware):
    def __init__(self):
        self.calls = 0

    def __call__(self, ctx):
        self.calls += 1


def test_the_middleware_under_whose_name_the_policy_was_saved_can_be_removed():
    agent = dqn()
    agent.use(HoldsThePolicy(agent.policy), before="evaluator").learn(16)
    assert same_weights(agent.remove("HoldsThePolicy").learn(16), dqn().learn(32))


def test_what_a_rebuilt_middleware_of_the_config_forgets_is_warned_of(caplog):
    dqn().use(Forgetful()).learn(8).learn(8)
    assert caplog.text == ""
    dqn(overrides={"middleware": [{"use": f"{__name__}:Forgetful"}]}).learn(8).learn(8)
    assert "Forgetful.calls changed during the run, but is not saved" in caplog.text
