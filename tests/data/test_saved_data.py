"""What the writers keep, in which units, and which files they leave alone."""

import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces

from ding_like.agents.offline import BCAgent, LeaEnv, TD3BCAgent
from ding_like.config import load_config
from ding_like.data import Dataset, DequeBuffer, as_dataset, load_dataset, offline_data_save_type, write_minari
from ding_like.data.feed import Feed
from ding_like.envs import BaseEnvManagerV2
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as mw
from ding_like.policy import SACPolicy
from ding_like.utils import Batch
from ding_like.utils.errors import CheckpointError, DataError
from tests.data.test_feed import counted, run_fetcher
from tests.paths import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
writers = pytest.mark.parametrize("write", [write_minari, offline_data_save_type])
SEEN, TRUE = spaces.Box(0, 10, (1,)), spaces.Box(2, 10, (1,))


class PaysItsAction(gymnasium.Env):
    observation_space, action_space = SEEN, TRUE

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.float32(action), float(action[0]), False, False, {}


def collect(*middleware):
    cfg = load_config("sac", ["policy.model.obs_shape=1", "policy.model.action_shape=1", "runtime.executor=eager"])
    cfg.policy.model.update(actor_head_hidden_size=8, critic_head_hidden_size=8)
    cfg.policy.collect.n_sample, cfg.policy.random_collect_size = 12, 0
    envs = BaseEnvManagerV2([PaysItsAction], cfg.env.manager)
    with task.start(ctx=OnlineRLContext()):
        task.use(mw.StepCollector(cfg, SACPolicy(cfg.policy).collect_mode, envs))
        for each in middleware:
            task.use(each)
        task.run(1)


def assert_in_env_units(dataset):
    assert dataset.columns["action"].ravel() == pytest.approx(dataset.columns["reward"], abs=1e-5)


@writers
def test_a_buffer_is_saved_in_the_units_of_the_env_that_filled_it(write):
    collect(mw.data_pusher(None, buffer := DequeBuffer(50)))
    assert_in_env_units(dataset := load_dataset(write(buffer, "rows")))
    assert dataset.action_space == TRUE and dataset.declares_spaces


@writers
def test_a_collectors_rows_are_converted_as_soon_as_the_bounds_are_known(write):
    rows = []
    collect(lambda ctx: rows.append(ctx.trajectories))
    assert_in_env_units(as_dataset(rows, SEEN, TRUE))
    assert_in_env_units(load_dataset(path := write(rows, "rows"), action_low=2, action_high=10))
    unconverted = load_dataset(path)
    assert Feed(unconverted, None, TRUE).take(np.arange(12)).action.numpy() == pytest.approx(rows[0].action.numpy())
    with pytest.raises(DataError, match=r"data\.action_low"):
        run_fetcher(unconverted)


def stamped(action):
    return Batch(obs=[[0.0], [1.0]], action=action, episode_step=[0, 1], collect_train_iter=[0, 0], done=[0, 1])


def test_rows_that_a_script_converted_are_not_converted_twice():
    assert as_dataset(stamped([[3.0], [9.0]]), SEEN, TRUE).columns["action"].tolist() == [[3], [9]]
    assert as_dataset(stamped([0, 1]), SEEN, spaces.Discrete(2, start=5)).columns["action"].tolist() == [5, 6]
    narrow = spaces.Box(-0.5, 0.5, (1,))
    assert as_dataset(stamped([[0.5], [1.0]]), SEEN, narrow).columns["action"].tolist() == [[0.25], [0.5]]
    with pytest.raises(DataError, match="action_units"):
        as_dataset(stamped([[0.25], [0.5]]), SEEN, narrow)


def batches():
    rows = [f"{e},{t},{(t + 1) / 8},{3 * e * (t == 2)},{int(t == 2)}" for e in (1, 2) for t in range(3)]
    Path("log.csv").write_text("\n".join(["episode,Level,Valve,reward,truncated", *rows]))
    return load_dataset("log.csv", columns={"obs": "level", "action": "valve"}, action_low=0, action_high=1.125)


@writers
@pytest.mark.parametrize("again", [write_minari, offline_data_save_type])
def test_a_log_comes_back_whole_from_one_writer_after_the_other(write, again):
    first = batches()
    last = load_dataset(again(load_dataset(write(first, "one")), "two"))
    for name in ("fingerprint", "headers", "action_space", "drops_rewards", "has_terminal_obs"):
        assert getattr(last, name) == getattr(first, name)
    assert last.returns.tolist() == [3, 6]


def test_minari_itself_finds_the_last_rows():
    theirs = minari.MinariDataset(write_minari(batches(), "log-v0") / "data")
    assert theirs.total_steps == 6 and theirs[1].rewards.tolist() == [0, 0, 6]
    assert theirs[1].actions.ravel().tolist() == [0.125, 0.25, 0.375]
    assert theirs[1].truncations.tolist() == [False, False, True]
    assert load_dataset("log-v0", episode_end="terminated").columns["reward"].sum() == 9


def test_minari_of_the_first_format_opens():
    dataset = load_dataset(FIXTURES / "minari_v1")
    assert dataset.columns["next_obs"].tolist() == [[1], [2]] and dataset.returns.tolist() == [3]


@writers
def test_a_dataset_is_replaced_only_by_force(write):
    path = write(counted(episodes=1), "rows")
    with pytest.raises((CheckpointError, DataError), match="force=True"):
        write(counted(episodes=2), "rows")
    assert len(load_dataset(path)) == 5
    assert len(load_dataset(write(counted(episodes=2), "rows", force=True))) == 10


def test_force_replaces_nothing_in_a_folder_but_a_dataset():
    write_minari(counted(), "rows")
    Path("rows/notes.txt").write_text("mine")
    write_minari(counted(), "rows", force=True)
    assert sorted(path.name for path in Path("rows").iterdir()) == ["data", "notes.txt"]
    shutil.rmtree("rows/data")
    with pytest.raises(DataError, match="no Minari dataset"):
        write_minari(counted(), "rows", force=True)


def test_the_saver_replaces_only_the_file_of_its_own_earlier_collections():
    collect(saver := mw.offline_data_saver("rows.hdf5"))
    with pytest.raises(CheckpointError, match="already exists"):
        collect(lambda ctx: pytest.fail("It collected first."), mw.offline_data_saver("rows.hdf5"))
    collect(saver)
    assert len(load_dataset("rows.hdf5")) == 24


def test_a_file_that_appears_during_the_run_costs_neither_side_its_data():
    collect(lambda ctx: Path("rows.hdf5").write_text("mine") and None, mw.offline_data_saver("rows.hdf5"))
    assert Path("rows.hdf5").read_text() == "mine" and len(load_dataset(*Path().glob("rows_*.hdf5"))) == 12


def test_agents_save_over_their_own_kind_of_file_alone():
    data = Dataset.from_columns(counted().columns)
    agent = BCAgent(train_data=data, model_params={"p": [[4]]})
    agent.save("agent")
    agent.save("agent")
    saved = Path("agent.pth").read_bytes()
    with pytest.raises(CheckpointError, match="force=True"):
        TD3BCAgent(train_data=data).save("agent")
    with pytest.raises(CheckpointError, match="force=True"):
        LeaEnv({"state_dim": 1, "action_dim": 1, "ckpt_path": "agent.pth"}).fit(data, 1)
    assert Path("agent.pth").read_bytes() == saved
    Path("other.pth").write_text("mine")
    with pytest.raises(CheckpointError, match="force=True"):
        agent.save("other")
    agent.save("other", force=True)
    agent.restore("other")
