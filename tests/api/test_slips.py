"""What a newcomer tries first, and a simulator that is not tidy."""

import numpy as np
import pytest

import ding_like
from ding_like.config.problems import show
from ding_like.utils.errors import ConfigError
from tests.api.support import Heater, ppo, same_weights


@pytest.mark.parametrize("names", ["cost", ["cost", "violation"]])
def test_measures_without_a_reduction_get_an_example(names):
    with pytest.raises(ConfigError, match=r"as in \{'cost': 'sum'\}"):
        ppo(info_keys=names)


def test_a_plot_of_several_metrics_is_refused():
    with pytest.raises(ConfigError, match="once for each"):
        ppo().learn(16).plot(metric=["return", "cost"])


def test_a_message_quotes_an_array_in_one_line():
    assert show({"data": np.zeros((99, 2)), "low": np.arange(2)}) == "{'data': <array float64[99, 2]>, 'low': [0, 1]}"


def test_a_run_continues_without_the_env_object_that_its_curriculum_has_changed():
    agent = ppo(Heater(), env_schedule={"price": {"start": 2.0, "end": 9.0, "decay": 100}}).learn(8).learn(8)
    assert same_weights(ding_like.load(agent.save("saved")).learn(8), agent.learn(8))
