import math

import numpy as np
import pytest
import torch
from torch import tensor

from ding_like.config.algorithms.h2o import H2OLearnConfig
from ding_like.utils import PipelineError
from tests.policy.offline.support import Formula, Level, falling, make, steps, with_critic

FLAGS = [name for name, field in H2OLearnConfig.model_fields.items() if field.annotation is bool]


def both(real, simulated):
    real.arrays["generated"] = simulated.arrays
    return real


def drawn(rng, rows=256):
    """Real steps lead to N(0, 1) and simulated ones to N(0.5, 1), with somewhat different actions."""
    parts = [
        steps(rng.normal(mean, 0.3, rows).clip(-1, 1), 1.0, 0.0, rng.normal(shift, 1, rows), rng.random(rows) < 0.3)
        for mean, shift in ((-0.1, 0), (0.1, 0.5))
    ]
    return both(*parts)


@pytest.mark.slow
def test_the_discriminators_find_the_ratio_of_the_dynamics_whatever_the_action():
    rates = dict.fromkeys(("learning_rate_dsa", "learning_rate_dsas"), falling(3e-3, 800))
    policy, rng = make("h2o", noise_std_discriminator=0, **rates), np.random.default_rng(0)
    for update in range(800):
        policy.set_env_step(update)
        batch = drawn(rng).arrays
        rows = {key: tensor(np.concatenate([batch[key], batch["generated"][key]])) for key in batch["generated"]}
        policy.update_discriminators(rows, torch.ones(512, 3))
    following = torch.linspace(-1, 1, 9)[:, None]
    for action in (-0.3, 0.0, 0.3):
        ratio = policy.log_sim_real_ratio(0 * following, 0 * following + action, following)
        torch.testing.assert_close(ratio, 0.5 * following[:, 0] - 0.125, rtol=0, atol=0.15)


def stubbed(**learn):
    """Q is the observation. A step to 1 is e times as likely in the simulator, and one to -1 e times as unlikely."""
    model = with_critic(Level(sigma=1.0), lambda obs, action: obs + 0 * action)
    policy = make("h2o", model=model, s_prime_std_ratio=0, min_q_weight=2, **learn)
    policy.dsas = Formula(lambda rows: torch.cat([0 * rows[:, 2:], (rows[:, 2:] / 2).atanh()], 1))
    policy.update_discriminators = lambda *_: tensor(0.0)
    real, simulated = steps([0, 0], 1.0, [1.0, 3.0]), steps([0, 0], 0.0, [4.0, 6.0], [1.0, -1.0])
    return policy, policy.learn(both(real, simulated))


REAL_ERROR = (0 + 2**2) / 2
WEIGHTED_ERROR = (4**2 / math.e + 6**2 * 1) / 2  # The second ratio, e, is clipped to 1.
EVEN_MAXIMUM = math.log((math.exp(4) + math.exp(6)) / 2)


@pytest.mark.parametrize(
    ("learn", "loss"),
    [
        ({}, REAL_ERROR + WEIGHTED_ERROR + 2 * (4 - 2)),  # Only the first row's log-ratio is above 0.
        ({"use_td_target_ratio": False}, REAL_ERROR + (16 + 36) / 2 + 2 * (4 - 2)),
        ({"clip_dynamics_ratio_max": 9}, REAL_ERROR + (16 / math.e + 36 * math.e) / 2 + 2 * (4 - 2)),
        ({"use_value_regularization": False, "with_lagrange": True}, REAL_ERROR + WEIGHTED_ERROR),
        ({"use_adaptive_weighting": False}, REAL_ERROR + WEIGHTED_ERROR + 2 * (EVEN_MAXIMUM - 2)),
        ({"use_adaptive_weighting": False, "use_variant": True}, REAL_ERROR + WEIGHTED_ERROR + 2 * (5 - 2)),
        ({"adaptive_weighting_min": 0.25, "use_variant": True}, REAL_ERROR + WEIGHTED_ERROR + 2 * (4.4 - 2)),
        (
            {"use_adaptive_weighting": False, "cql_temp": 2},
            REAL_ERROR + WEIGHTED_ERROR + 2 * (2 * math.log((math.exp(2) + math.exp(3)) / 2) - 2),
        ),
        ({"cql_clip_diff_max": 0.5}, REAL_ERROR + WEIGHTED_ERROR + 2 * 0.5),
        ({"with_lagrange": True}, REAL_ERROR + WEIGHTED_ERROR + math.e * 2 * (4 - 2 - 1)),
    ],
)
def test_each_flag_changes_the_critics_loss_as_derived(learn, loss):
    assert stubbed(**learn)[1]["critic_loss"] == pytest.approx(loss, rel=1e-5)


def test_the_entropy_enters_the_target_with_its_multiplier():
    plain = stubbed()[1]["target_q_value"]
    once, thrice = (stubbed(with_q_entropy=True, alpha_multiplier=each)[1] for each in (1, 3))
    assert (once["alpha"], thrice["alpha"]) == (1, 3) and once["target_q_value"] != plain
    assert thrice["target_q_value"] - plain == pytest.approx(3 * (once["target_q_value"] - plain))


@pytest.mark.parametrize("flag", FLAGS)
def test_each_flag_runs_and_changes_what_is_learned(flag):
    weights = []
    for value in (False, True):
        policy, rng = make("h2o", width=8, min_q_weight=1, **{flag: value}), np.random.default_rng(0)
        policy.dsas.last.bias.data = tensor([0.0, 0.5])  # Or all the ratios would be clipped alike.
        for _ in range(3):
            policy.learn(drawn(rng, 16))
        weights.append(torch.nn.utils.parameters_to_vector(policy.model.parameters()))
    assert not torch.equal(*weights)


def test_the_discriminators_noise_stays_out_of_the_batch_and_the_actor():
    actors = []
    for noise in (0, 5):
        policy, batch = make("h2o", noise_std_discriminator=noise), drawn(np.random.default_rng(0), 16)
        policy.learn(batch)
        assert not batch.obs.any()
        actors.append(torch.nn.utils.parameters_to_vector(policy.model.actor.parameters()))
    assert torch.equal(*actors)


def test_the_divergence_spreads_by_the_real_states_deviation():
    policy = make("h2o", s_prime_std_ratio=0.5)
    policy.track_observations(steps([0, 0], obs=[-2.0, 2.0]))
    policy.dsas = Formula(lambda rows: torch.cat([0 * rows[:, 2:], (rows[:, 2:] / 2).atanh()], 1))
    zero = torch.zeros(1, 1)
    assert policy.sim_divergence(zero, zero, zero, tensor([[[0.2]], [[1.0]]])).item() == pytest.approx(0.5 * 2 * 0.6)


def test_the_actor_waits_its_turn():
    policy, rng = make("h2o", width=8, actor_update_freq=3), np.random.default_rng(0)
    assert ["policy_loss" in policy.learn(drawn(rng, 8)) for _ in range(4)] == [True, False, False, True]


def test_a_batch_without_simulated_rows_is_refused():
    with pytest.raises(PipelineError, match="simulator_rollouts"):
        make("h2o").learn(steps([0.0]))
