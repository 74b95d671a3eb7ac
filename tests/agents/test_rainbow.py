import copy
import math
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from ding_like.agents.rainbow import Agent, AgentConfig, Factory, TensorBoardClient, networks, trainers
from ding_like.agents.rainbow.learner import NetworkAdapter
from ding_like.agents.rainbow.replay import Replay
from ding_like.data.buffer.sum_tree import SumTree
from ding_like.policy import RainbowDQNPolicy
from ding_like.utils import Batch, ConfigError
from tests.envs.single.test_true_returns import Lives, clipped, recorded
from tests.executor.stand_ins import needs_gpu
from tests.policy.support import assert_same_weights
from tests.policy.tasks import Doors

ADAM, ALL = Factory(torch.optim.Adam, lr=0.01), [True, True]


class Log(dict):
    def log(self, name, value):
        assert type(value) is float
        self.setdefault(name, []).append(value)


def scalar_agent(network=None, optimizer=ADAM, **settings):
    settings = {"state_shape": (1,), "action_space_size": 2, "use_distributional": False} | settings
    torch.manual_seed(0)
    return Agent(AgentConfig(**settings), network or Factory(nn.Linear, 1, 2), optimizer)


def constant(*values):
    layer = nn.Linear(1, len(values))
    layer.load_state_dict({"weight": torch.zeros(len(values), 1), "bias": torch.tensor(values)})
    return layer


def test_the_default_config_learns_from_one_row_and_leaves_its_inputs_alone():
    config = AgentConfig()
    config.state_shape, config.action_space_size = (4,), 2
    agent, log = Agent(config, pickle.loads(pickle.dumps(Factory(networks.CartPole, True, 51))), ADAM), Log()
    agent.set_logging_client(log)
    state, error = torch.ones(4), torch.tensor(math.nan)
    agent.observe_single(state, 1, 0.5, False, state, torch.tensor(ALL), error)
    agent.train_step()
    assert (agent.buffer_size(), state.shape, error.isnan().item()) == (1, (4,), True)
    assert list(log) == ["RainbowAgent/Loss", "RainbowAgent/Max error", "RainbowAgent/Gradient norm"]
    assert agent.config is config and agent.model_instance.training


def test_acting_keeps_to_the_mask():
    agent = scalar_agent(lambda: constant(1.0, 9.0, 3.0), action_space_size=3)
    assert agent.q_values_single([0], [True, False, True]).tolist() == [1, -math.inf, 3]
    assert agent.act(np.zeros((2, 1)), [[1, 0, 1], [1, 1, 1]]).tolist() == [2, 1]
    assert repr(agent.act_single([0], [True, False, False])) == "0"
    with pytest.raises(ValueError, match="allows no action"):
        agent.act_single([0], [False] * 3)


@pytest.mark.parametrize("double", [True, False])
def test_the_target_uses_the_mask_and_the_agents_own_discount(double):
    agent = scalar_agent(lambda: constant(1.0, 9.0, 3.0), action_space_size=3, use_double=double, huber_loss=True)
    agent.discount_factor, log = 0.5, Log()
    agent.set_logging_client(log)
    agent.observe_single([0], 0, 4.0, False, [0], [True, False, True], math.nan)
    agent.train_step()
    # The error is 4 + 0.5 * 3 - 1. Its root under Huber would be 2.
    assert log["RainbowAgent/Loss"] == [4.0]
    assert log["RainbowAgent/Max error"] == pytest.approx([1 + 0.05 * (4.5 - 1)])


def test_an_inference_agent_shares_the_network_and_only_acts():
    agent = scalar_agent()
    with pytest.raises(RuntimeError, match="empty"):
        agent.train_step()
    twin = agent.inference_mode()
    agent.observe_single([0], 0, 1.0, True, [0], [False, False], 1.0)
    agent.train_step()
    assert twin.model_instance is agent.model_instance and twin.model_factory is agent.model_factory
    assert twin.buffer_size() == 0 and twin.q_values_single([0], ALL).isfinite().all()
    for call in (twin.train_step, lambda: twin.observe_single([0], 0, 1.0, True, [0], ALL, 1.0)):
        with pytest.raises(RuntimeError, match="inference mode"):
            call()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: [0, 0]}, "states must have shape"),
        ({1: 2}, "from 0 to 1"),
        ({1: 0.5}, "whole numbers"),
        ({2: math.nan}, "rewards holds NaN"),
        ({5: [False, False]}, "not terminal"),
        ({6: math.inf}, "finite or NaN"),
    ],
)
def test_a_bad_row_is_refused_and_not_stored(change, message):
    agent, row = scalar_agent(), dict(enumerate([[0], 0, 1.0, False, [0], ALL, 1.0]))
    with pytest.raises(ValueError, match=message):
        agent.observe_single(*(row | change).values())
    assert agent.buffer_size() == 0


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="needs an optimizer"):
        scalar_agent(optimizer=None)
    with pytest.raises(ValueError, match="same number of actions"):
        scalar_agent(use_distributional=True)
    with pytest.raises(ValueError, match="batchsize"):
        AgentConfig().batchsize = 3


def test_draws_follow_the_priorities_in_equal_slices():
    replay = Replay(AgentConfig(alpha=1, replay_capacity=3))
    replay.add({"reward": np.float32([9, 9, 0, 1])}, np.array([7.0, 0, 1, 3]))
    _, rows = replay.draw(8, beta=1)
    assert rows["reward"].tolist() == [0, 0, 1, 1, 1, 1, 1, 1]
    assert rows["weight"] == pytest.approx([1, 1, *[1 / 3] * 6])


@given(st.dictionaries(st.integers(0, 39_999), st.integers(1, 9), min_size=1))
def test_a_fraction_of_the_mass_leads_to_its_slot(masses):
    tree, slots = SumTree(40_000), np.array(sorted(masses))
    tree.set(slots, np.float32([masses[slot] for slot in slots]))
    units = slots.repeat([masses[slot] for slot in slots])
    assert tree.locate((np.arange(len(units)) + 0.5) / len(units)).tolist() == units.tolist()
    assert tree.locate(np.array([0.0, 1.0])).tolist() == [slots[0], slots[-1]]


def test_beta_rises_linearly_or_jumps():
    assert [AgentConfig().beta_at(step) for step in (0, 5000, 20_000)] == pytest.approx([0.4, 0.7, 1])
    assert [AgentConfig(beta_t_start=5, beta_t_end=5).beta_at(step) for step in (4, 5)] == [0.4, 1]


@pytest.mark.parametrize("distributional", [True, False])
def test_the_front_and_the_pipelines_policy_reach_the_same_weights(distributional):
    def network():
        atoms = [nn.Unflatten(1, (2, 5)), nn.Softmax(2)] if distributional else []
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 10 if distributional else 2), *atoms)

    settings = {"state_shape": (4,), "use_distributional": distributional, "n_atoms": 5, "target_update_steps": 2}
    agent = scalar_agent(network, batch_size=1, replay_capacity=1, **settings)
    model = NetworkAdapter(copy.deepcopy(agent.model_instance), agent.config)
    policy = RainbowDQNPolicy(
        {"nstep": 1, "learn": {"learning_rate": 0.01, "grad_clip_value": 20, "target_update_freq": 2}}, model
    )
    policy.bind(spaces.Box(-9, 9, (4,)), spaces.Discrete(2))
    for step in range(6):
        obs, following, done = torch.randn(1, 4), torch.randn(1, 4), [step == 3]
        agent.observe(obs, [step % 2], [0.3], done, following, [ALL], math.nan)
        agent.train_step()
        policy.learn(Batch(obs=obs, next_obs=following, action=[step % 2], reward=[0.3], done=done))
    assert_same_weights(agent.model_instance, model.network, atol=1e-4)


@pytest.mark.slow
def test_compiled_updates_are_the_eager_ones_in_either_mode_and_under_a_scheduler():
    def trained(executor):
        def optimizer(parameters):
            made.append(torch.optim.SGD(parameters, lr=0.1, weight_decay=0.1))
            return made[0]

        made, log, rng = [], Log(), np.random.default_rng(0)
        agent = scalar_agent(WithSpare, optimizer, executor=executor, gradient_norm=0.5, target_update_steps=2)
        agent.set_logging_client(log)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(made[0], 0.5)
        states = rng.normal(size=(8, 1))
        agent.observe(states, np.arange(8) % 2, np.arange(8), np.zeros(8), -states, np.ones((8, 2)), math.nan)
        for step in range(5):
            agent.model_instance.train(step != 2)
            agent.train_step()
            scheduler.step()
            assert agent.model_instance.training == (step != 2)
        return agent, log

    (eager, expected), (compiled, log) = trained("eager"), trained("compiled")
    assert list(compiled._training[0].executor.is_compiled.values()) == [True, True]
    assert_same_weights(eager.model_instance, compiled.model_instance)
    assert log == {name: pytest.approx(values, rel=1e-4) for name, values in expected.items()}
    assert compiled.model_instance.spare.item() == 1 != compiled.model_instance.gain.item()


class WithSpare(nn.Module):
    """Depends on its mode. The loss reaches one of its scalars, and not the other."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 2)
        self.gain, self.spare = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def forward(self, states):
        return self.gain * self.layer(states) + self.training


class Forever(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def test_n_step_rows_cut_by_a_step_limit_learn_the_true_value():
    agent, log = (
        scalar_agent(optimizer=Factory(torch.optim.SGD, lr=0.3), discount_factor=0.9, target_update_steps=5),
        Log(),
    )
    agent.set_logging_client(log)
    config = trainers.basic.Config(episodes=30, max_environment_steps=10, minimum_buffer_size=8, epsilon=1)
    trainers.basic.Trainer(agent, config, Forever).start()
    # Discounting by gamma would give 27.1, and taking the limit for an end less than 10.
    assert agent.q_values_single([0], ALL).tolist() == pytest.approx([10, 10], abs=0.05)
    assert agent.buffer_size() == 30 * 8
    assert log["Environment/Reward"] == [10] * 30 and log["Value/Start value"][-1] == pytest.approx(10, abs=0.05)


@pytest.mark.slow
def test_the_trainer_keeps_to_a_mask_and_flushes_an_episodes_tail():
    agent, log = scalar_agent(Factory(nn.Linear, 1, 3), action_space_size=3, discount_factor=0.5), Log()
    agent.set_logging_client(log)
    trainers.basic.Trainer(
        agent, trainers.basic.Config(episodes=200, minimum_buffer_size=8, epsilon=0.3), Doors
    ).start()
    assert agent.buffer_size() == 400
    assert [agent.act_single([0], [0, 1, 1]), agent.act_single([1], [1, 0, 1])] == [1, 2]
    assert max(log["Environment/Discounted reward"]) == 1 + 0.5 * 0.5  # Backwards it would be 0.5 + 0.5 * 1.


def test_the_trainer_keeps_to_a_mask_in_the_info():
    taken, info = set(), {"action_mask": np.int8([0, 1])}

    class MaskedInInfo(Forever):
        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), info

        def step(self, action):
            taken.add(action)
            return *super().step(action)[:4], info

    config = trainers.basic.Config(episodes=1, max_environment_steps=30, epsilon=1)
    trainers.basic.Trainer(scalar_agent(), config, MaskedInInfo).start()
    assert taken == {1}


def test_the_trainer_logs_a_whole_games_true_score_and_refuses_a_normaliser():
    agent, log, config = scalar_agent(), Log(), trainers.basic.Config(episodes=2)
    agent.set_logging_client(log)
    trainers.basic.Trainer(agent, config, lambda: clipped(Lives(recorded()))).start()
    assert log["Environment/Reward"] == [42, 42]
    with pytest.raises(ConfigError, match="NormalizeObservation"):
        trainers.basic.Trainer(agent, config, lambda: gymnasium.wrappers.NormalizeObservation(recorded())).start()


def test_the_trainer_refuses_a_state_of_several_arrays():
    def build():
        space = spaces.Dict(a=Forever.observation_space)
        return gymnasium.wrappers.TransformObservation(Forever(), lambda obs: {"a": obs}, space)

    with pytest.raises(ValueError, match="FlattenObservation"):
        trainers.basic.Trainer(scalar_agent(), trainers.basic.Config(), build).start()


def test_importance_weights_reach_the_loss():
    agent, log = scalar_agent(lambda: constant(0.0, 0.0), alpha=1, beta_start=1, batch_size=4), Log()
    agent.set_logging_client(log)
    agent.observe([[0], [0]], [0, 0], [2, 3], [True, True], [[0], [0]], [ALL, ALL], [1, 3])
    agent.train_step()
    # The first row once and the second three times: (1 * 4 + 3 * 9 / 3) / 4. Unweighted, it would be 7.75.
    assert log["RainbowAgent/Loss"] == pytest.approx([3.25])


def test_tensorboard_reads_what_the_client_logs():
    client = TensorBoardClient("logs/a")
    for value in (3, 4):
        client.log("A/b", value)
    client.close()
    assert [(each.step, each.value) for each in EventAccumulator("logs/a").Reload().Scalars("A/b")] == [(0, 3), (1, 4)]


@needs_gpu
@pytest.mark.parametrize("replay_device", ["cpu", "cuda"])
def test_an_agent_on_a_gpu_learns_and_answers_on_the_cpu(replay_device):
    agent = scalar_agent(network_device="cuda", replay_device=replay_device)
    for action in (0, 1):
        agent.observe_single([1.0], action, float(action), True, [0.0], ALL, math.nan)
    for _ in range(400):
        agent.train_step()
    values = agent.q_values_single([1.0], ALL)
    assert values.is_cpu and values.tolist() == pytest.approx([0, 1], abs=0.05)
