import numpy as np
import pytest

from ding_like.utils import Batch
from tests.data.buffer.support import episode, every_row, filled


def targets(buffer, **options):
    """Return each row's 3-step target for gamma 0.5 and a bootstrap value of 8."""
    rows = every_row(buffer, nstep=3, gamma=0.5, **options)
    return (rows["reward"] + 8 * rows["discount"]).tolist()


def sums(buffer):
    return every_row(buffer, nstep=3, gamma=1.0)["reward"].tolist()


def test_a_window_stops_at_termination():
    buffer = filled(9, [episode([1, 4], "terminated"), episode([100] * 3, env=1)])
    assert targets(buffer)[:2] == [3, 4]  # 1 + 0.5 * 4, and 4.
    assert targets(buffer, ignore_done=True)[:2] == [5, 8]
    assert every_row(buffer, nstep=3)["terminated"].tolist() == [True, True, False, False, False]


def test_a_truncated_window_bootstraps_from_the_final_observation():
    buffer = filled(9, [episode([1, 4], "truncated"), episode([100] * 3, env=1)])
    assert targets(buffer)[:2] == [5, 8]  # 3 + 0.25 * 8, and 4 + 0.5 * 8.
    rows = every_row(buffer, nstep=3)
    assert (rows["obs"][:2, 0].tolist(), rows["next_obs"][:2, 0].tolist()) == ([0, 1], [2, 2])
    assert rows["truncated"][:2].all()


def test_termination_outranks_truncation():
    batch = episode([1], "terminated")
    batch["truncated"] = [True]
    assert every_row(filled(1, batch))["discount"].tolist() == [0]


def test_a_paused_step_is_one_step_until_its_successors_arrive():
    buffer = filled(9, episode([1]))
    assert targets(buffer) == [5]
    buffer.push(episode([1, 1], first_step=1))
    assert targets(buffer)[0] == 2.75


def test_no_window_joins_the_newest_row_to_the_oldest():
    buffer = filled(5, *[episode([step], first_step=step) for step in range(8)])
    assert sums(buffer) == [3 + 4 + 5, 4 + 5 + 6, 5 + 6 + 7, 6 + 7, 7]
    rows = every_row(buffer)
    assert rows["obs"][:, 0].tolist() == rows["reward"].tolist() == [3, 4, 5, 6, 7]
    assert rows["next_obs"][:, 0].tolist() == [4, 5, 6, 7, 8]


def test_no_window_mixes_envs():
    pushes = [[episode([1], None, 0, step), episode([100], None, 1, step)] for step in range(4)]
    assert sums(filled(5, *pushes)) == [300, 2, 200, 1, 100]


def test_no_window_jumps_a_dropped_or_misplaced_row():
    batch = episode([1, 2, 4, 8, 16])
    assert sums(filled(9, batch[[0, 1, 3, 4]])) == [3, 2, 24, 16]
    assert sums(filled(9, batch[[0, 2, 1, 3]])) == [3, 12, 2, 8]


def test_an_overwritten_row_does_not_hand_its_successor_to_its_slot():
    buffer = filled(2, episode([1]), episode([10], env=1), episode([100], env=2), episode([1000], first_step=1))
    assert sums(buffer) == [100, 1000]


def test_rows_without_ids_are_one_stream_that_breaks_at_episode_ends():
    steps = [{"reward": 2.0**step, "done": step == 1} for step in range(5)]
    assert sums(filled(9, *steps)) == sums(filled(9, steps)) == [3, 2, 28, 24, 16]


def test_an_episode_id_alone_also_breaks_the_stream():
    assert sums(filled(9, Batch(reward=[1, 2, 4, 8], env_data_id=[0, 0, 1, 1]))) == [3, 2, 12, 8]


@pytest.mark.parametrize(("envs", "per_push"), [(10_000, 10_000), (4000, 10)])
def test_thousands_of_envs_keep_their_links(envs, per_push):
    buffer = filled(2 * envs)
    for step in range(2):
        batch = Batch(reward=np.ones(envs), env_data_id=np.arange(envs), episode_step=np.full(envs, step))
        for start in range(0, envs, per_push):
            buffer.push(batch[start : start + per_push])
    rows = buffer.draw(5000, np.random.default_rng(0), nstep=2, gamma=1.0).arrays
    assert (rows["reward"] == 2 - rows["episode_step"]).all()


def test_a_live_episode_outlasts_the_abandoned_ones():
    buffer = filled(4)
    for step in range(40):
        buffer.push([episode([1], first_step=step), episode([100], env=step + 1)])
        assert sums(buffer)[0] == min(step + 1, 2)
