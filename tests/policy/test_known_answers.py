"""Every registered algorithm learns a task whose answer is known. DING_TEST_SEED tries another seed."""

import numpy as np
import pytest

import ding_like
from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.errors import EnvError
from tests.policy.runs import DISCRETE, cases, learned
from tests.policy.tasks import DoorsWithMethod

STEPS_TO_AIM = {"bc": 800, "cql": 2000, "dmil": 1600, "mopp": 1600, "ppo": 1600}
# These need 500 updates. Quicker tests compare their losses with references, or check what each term achieves.
LONG = ("ddpg", "doge", "h2o", "sac", "td3_bc")


@pytest.mark.quick_cases("ppo-discrete", "dqn-", "discrete_sac-", "bc-", "r2d2-")
@pytest.mark.parametrize(("name", "kind"), cases(slow=LONG))
def test_it_finds_the_known_answer(name, kind):
    if kind == "discrete":
        act = learned(name, "Corridor", 256 if "ppo" in name else 640, "policy.discount_factor=0.8")
        assert [act(cell) for cell in (1, 2, 3)] == [0, 0, 0]
    elif kind == "multi_discrete":
        act = learned(name, "switchboard:Switchboard", 800 if name == "ppo" else 2400)
        assert [act(lamp).tolist() for lamp in (0, 1)] == [[[-1, 5], [3, 0]], [[1, 6], [0, 0]]]
    else:
        slower = ["policy.learn.train_d_steps=500"] if name == "doge" else []
        act = learned(name, "Aim", STEPS_TO_AIM.get(name, 4000), "policy.obs_norm=true", *slower)
        actions = np.array([act(np.array([1000 + x])) for x in (-0.75, 0, 0.75)])
        assert actions == pytest.approx(np.array([[3.5, 0], [5, 0], [6.5, 0]]), abs=0.6)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("name", DISCRETE)
def test_it_keeps_to_a_mask_and_learns_through_it(name):
    act = learned(
        name,
        "Doors",
        192 if "ppo" in name else 480,
        "env.n_evaluator_episode=1",
        "policy.eval.evaluator.eval_freq=1000",
    )
    rooms = {"observation": np.float32([[0], [1]]), "action_mask": np.int8([[0, 1, 1], [1, 0, 1]])}
    final = ding_like.load_policy("run/ckpt/final.pth.tar").policy.exploit(rooms)
    assert final["action"].tolist() == [1, 2]
    assert act({"observation": [0.0], "action_mask": [1, 0, 0]}) == 5
    if act.policy.epsilon_greedy and not act.policy.data_spec.offline and act.policy.settings.nstep == 1:
        assert final["logit"][0, 1:] == pytest.approx([1 + 0.5 * 0.5, 0.5 * 0.5], abs=0.1)


@pytest.mark.parametrize("name", [name for name in DISCRETE if not POLICY_REGISTRY.get(name).data_spec.offline])
def test_a_live_state_with_no_legal_action_is_refused(name):
    with pytest.raises(EnvError, match="allows no action"):
        learned(name, "Doors", 200, trapped=True)


@pytest.mark.parametrize("manager", ["base", "subprocess"])
@pytest.mark.parametrize(("task", "kwargs"), [("Doors", {"source": "info"}), ("DoorsWithMethod", {})])
def test_a_mask_may_come_from_the_info_or_a_method(task, kwargs, manager):
    act = learned("dqn", task, 480, f"env.manager.type={manager}", f"env.mask_in_info={bool(kwargs)}", **kwargs)
    assert act.policy.model_config["obs_shape"] == 1
    assert [act([0.0], action_mask=[0, 1, 1]), act([1.0], action_mask=[1, 0, 1])] == [6, 7]
    assert act([0.0], action_mask=[1, 0, 0]) == 5
    with pytest.raises(ValueError, match="action_mask="):
        act([0.0])


def test_a_mask_in_the_info_is_ignored_when_asked():
    with pytest.raises(EnvError, match="locked"):
        learned("dqn", "Doors", 200, "env.mask_in_info=false", source="info")


def test_a_mask_method_is_found_inside_a_subclass_of_the_wrapper():
    class Own(DingEnvWrapper):
        def step(self, action):
            return super().step(action)

    assert "action_mask" in BaseEnvManagerV2([lambda: Own(DoorsWithMethod())]).observation_space.spaces
