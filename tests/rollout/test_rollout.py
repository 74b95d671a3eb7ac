"""The loops of collecting and evaluating, against the manager driven one step at a time."""

import numpy as np
import pytest

from ding_like.envs import BaseEnvManagerV2, create_env_manager
from ding_like.rollout import evaluate, roll_out
from tests.envs.toy_envs import CounterEnv

SECTIONS = {
    "plain": {"env_id": "CartPole-v1", "kwargs": {"max_episode_steps": 13}},
    "vector": {"env_id": "CartPole-v1", "kwargs": {"max_episode_steps": 13}, "manager": {"type": "vector"}},
    "batched": {"type": "batched_cartpole"},
    "boxes": {"env_id": "Pendulum-v1", "kwargs": {"max_episode_steps": 3}},
    "nested": {"env_id": "Blackjack-v1"},
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", SECTIONS)
def test_a_rollout_holds_what_the_manager_showed_at_each_step(kind, count):
    ours, reference = (create_env_manager(SECTIONS[kind] | {"collector_env_num": count}, "collector") for _ in "ab")
    for env in (ours, reference):
        env.seed(0)
        env.launch()
    rng = np.random.default_rng(0)
    for steps in (7, 1, 40, 2, 1):
        batch, endings, *_ = roll_out(
            ours, lambda _: {"action": ours.action_layout.sample(rng, count)}, steps, ["action"]
        )
        ended = []
        for time in range(steps):
            row = batch[np.arange(count) * steps + time].arrays
            shown = {"obs": reference.observations, "env_data_id": reference.episode_ids, "action": row["action"]}
            shown["episode_step"] = reference.episode_steps
            step = reference.advance(row["action"])._asdict()
            ended += [(time * count + episode.env + 1, episode) for episode in step.pop("episodes")]
            np.testing.assert_equal(row, shown | step)
        assert [(made, episode[:3]) for made, episode in endings] == [(made, episode[:3]) for made, episode in ended]
        columns = [column for column in batch.arrays.values() if not isinstance(column, dict)]
        assert all(column.flags.c_contiguous and column.flags.writeable for column in columns)
        assert (batch.arrays["episode_step"].dtype, batch.arrays["reward"].dtype) == (np.int32, np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_each_evaluated_episode_runs_to_its_end_or_to_the_cap(seed):
    rng = np.random.default_rng(seed)
    lengths, episodes, cap = rng.integers(1, 12, 3).tolist(), int(rng.integers(1, 9)), int(rng.integers(1, 9))
    env = BaseEnvManagerV2([lambda length=length: CounterEnv(length=length) for length in lengths])
    result = evaluate(env, lambda _: {"action": np.zeros(3, np.int64)}, episodes, cap, 0)
    played = [index % 3 for index in range(episodes)]
    assert sorted((each.env, each.length) for each in result.episodes) == sorted(
        (index, min(lengths[index], cap)) for index in played
    )
    assert result.cut == sum(lengths[index] > cap for index in played)
