"""`train_steps` is so many calls of `train_step`."""

import pytest

from ding_like.agents.offline import BCAgent
from ding_like.policy.replay import ReplayPolicy
from tests.agents.offline_support import CASES, assert_same, make, train


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize(
    ("case", "options"),
    [
        *((case, {}) for case in CASES),
        ("bc", {"test_data_ratio": 0.2, "test_freq": 4}),
        ("cql/discrete", {"update_freq": 4, "update_rate": 0.5}),
    ],
)
def test_many_steps_at_once_are_the_same_as_one_at_a_time(case, options, monkeypatch):
    single, lengths, learn_each = train(make(case, **options), 9), [], ReplayPolicy.learn_each

    def counted(policy, batches, steps, *others, **keywords):
        lengths.append(steps)
        return learn_each(policy, batches, steps, *others, **keywords)

    monkeypatch.setattr(ReplayPolicy, "learn_each", counted)
    looped = make(case, **options)
    looped.train_steps(9)
    assert_same(looped._policy, single._policy, 0)
    assert (looped.global_step, looped._train_info) == (9, single._train_info)
    assert looped._rng.random() == single._rng.random()
    if options or not case.startswith(("h2o", "dmil", "cql/discrete")):  # Those have work of their own between steps.
        assert max(lengths) > 2


def test_a_subclass_keeps_its_hooks():
    class Counting(BCAgent):
        def _optimize_step(self, batch):
            steps.append(self.global_step)
            return super()._optimize_step(batch)

    steps, stock = [], make("bc")
    Counting(env=stock._env, train_data=stock._train_data).train_steps(4)
    assert steps == [0, 1, 2, 3]
