import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from ding_like.data import Dataset, load_dataset, offline_data_save_type, write_minari
from ding_like.data.datasets import writers
from ding_like.data.datasets.writers import check_target
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.tree import tree_map
from tests.data.datasets import support
from tests.data.datasets.support import assert_columns, columns_of, episodes_of, refusal
from tests.paths import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
FIXTURE = FIXTURES / "dataset_v1_demos.hdf5"
STORAGES = ["hdf5", "arrow", "parquet"]
IMAGE = spaces.Box(0, 255, (32, 32, 3), np.uint8)
NESTED = spaces.Dict(
    {"image": IMAGE, "pair": spaces.Tuple([spaces.Discrete(5, start=1), spaces.Box(-1, 1, (2, 2), np.float64)])}
)
ACTIONS = [spaces.Discrete(3, start=2), spaces.Box(-2, 2, (2, 1)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]


@pytest.fixture(autouse=True)
def minari_root(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))


def nested_episode(action_space):
    """Return three steps as Minari holds them, and as our columns."""
    rng = np.random.default_rng(0)
    action_space.seed(0)
    image, cell = rng.integers(256, size=(4, 32, 32, 3), dtype=np.uint8), np.array([1, 5, 2, 3])
    grid, action = rng.integers(-4, 4, (4, 2, 2)) / 4, np.array([action_space.sample() for _ in range(3)])
    flags = {"terminations": np.array([False, False, True]), "truncations": np.zeros(3, bool)}
    episode = EpisodeBuffer(
        observations={"image": image, "pair": (cell, grid)}, actions=action, rewards=[1.0, 2.0, 4.0], **flags
    )
    obs = {"image": image, "pair": {"0": cell, "1": grid.astype(np.float32)}}
    return episode, {
        "obs": tree_map(lambda leaf: leaf[:-1], obs),
        "next_obs": tree_map(lambda leaf: leaf[1:], obs),
        "action": action.reshape(3, 2) if isinstance(action_space, spaces.Box) else action.astype(np.int64),
        "reward": np.float32([1, 2, 4]),
        "terminated": flags["terminations"],
        "truncated": flags["truncations"],
        "env_data_id": np.zeros(3, np.int64),
        "episode_step": np.arange(3),
    }


def by_minari(episodes, observation_space, action_space, **options):
    return minari.create_dataset_from_buffers(
        "tests/made-v0", episodes, observation_space=observation_space, action_space=action_space, **options
    )


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("action_space", ACTIONS, ids=lambda space: type(space).__name__)
def test_what_minari_writes_is_read(storage, action_space):
    episode, columns = nested_episode(action_space)
    by_minari([episode], NESTED, action_space, data_format=storage, jpeg_encoding=False)
    dataset = load_dataset("tests/made-v0")
    assert_columns(dataset, columns)
    assert (dataset.observation_space, dataset.action_space, dataset.warnings) == (NESTED, action_space, [])


@pytest.mark.parametrize("storage", STORAGES)
def test_jpeg_frames_decode_as_in_minari(storage):
    theirs = by_minari([nested_episode(ACTIONS[0])[0]], NESTED, ACTIONS[0], data_format=storage)[0]
    np.testing.assert_array_equal(
        load_dataset("tests/made-v0").columns["next_obs"]["image"], theirs.observations["image"][1:]
    )


def test_an_entry_of_text_is_left_out_with_a_warning():
    seen = spaces.Dict({"mission": spaces.Text(9), "cell": spaces.Discrete(3)})
    obs = {"mission": ["go", "go"], "cell": np.array([0, 2])}
    by_minari(
        [EpisodeBuffer(observations=obs, actions=[2], rewards=[1.0], terminations=[True], truncations=[False])],
        seen,
        ACTIONS[0],
    )
    dataset = load_dataset("tests/made-v0")
    assert list(dataset.columns["obs"]) == ["cell"] and "'mission' holds text" in dataset.warnings[0]


@pytest.mark.parametrize("action_space", ACTIONS, ids=lambda space: type(space).__name__)
def test_what_we_write_opens_in_minari_and_here(tiny_chunks, action_space):
    episode, columns = nested_episode(action_space)
    dataset = Dataset.from_columns(columns, NESTED, action_space)
    folder = write_minari(dataset, "root/ours/expert-v0", gymnasium.spec("Pendulum-v1"), author="Ada")
    for theirs in (minari.load_dataset("ours/expert-v0"), minari.MinariDataset(folder / "data")):
        assert (theirs.observation_space, theirs.action_space, theirs.total_steps) == (NESTED, action_space, 3)
        np.testing.assert_equal(theirs[0].observations, episode.observations)
        np.testing.assert_array_equal(theirs[0].actions, episode.actions, strict=True)
        assert theirs[0].terminations.tolist() == [False, False, True] and theirs.spec.env_spec.id == "Pendulum-v1"
    assert minari.list_local_datasets()["ours/expert-v0"]["author"] == ["Ada"]
    for path in ("ours/expert-v0", folder, folder / "data", folder / "data" / "main_data.hdf5"):
        assert_columns(load_dataset(path), columns)
    assert load_dataset(folder).env_id == "Pendulum-v1"


def test_twelve_episodes_keep_their_order_and_a_lack_of_rewards(tiny_chunks):
    columns = columns_of(episodes_of(range(1, 13), [True, False] * 6))
    write_minari({name: column for name, column in columns.items() if name != "reward"}, "plain")
    assert_columns(load_dataset("plain"), columns | {"reward": np.zeros(78, np.float32)})
    assert not load_dataset("plain").has_rewards and minari.MinariDataset("plain/data").spec.total_episodes == 12
    Path("plain/data/main_data.hdf5").rename("alone.h5")
    assert (load_dataset("alone.h5").format, len(load_dataset("alone.h5"))) == ("minari", 78)


@pytest.mark.parametrize(
    "name, values, words",
    [
        ("episode_1/observations", np.zeros((5, 3)), "Episode 1 is ragged at row 5: column 'observations' has 5 rows"),
        ("episode_2/rewards", [0, np.nan], "episode 2, row 1, column 'rewards' is NaN"),
        ("episode_1/observations", np.zeros((6, 4)), "episode 1, row 0, column 'observations', the value has shape"),
        ("episode_1/actions", None, "no column 'episode_1/actions'"),
        ("episode_2", None, "no column 'episode_2'"),
    ],
)
def test_a_bad_episode_is_named(name, values, words):
    with h5py.File(write_minari(columns_of(episodes_of()), "made") / "data" / "main_data.hdf5", "a") as file:
        del file[name]
        if values is not None:
            file[name] = values
    assert words in refusal("made")


def test_an_env_id_that_would_import_a_module_is_dropped():
    path = write_minari(columns_of(episodes_of()), "made") / "data" / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"env_spec": '{"id": "module:Env-v0"}'}))
    assert load_dataset("made").env_id is None
    path.write_text(path.read_text()[:50])
    assert "cut off or damaged" in refusal("made")


def test_an_absent_id_is_not_downloaded():
    assert "minari download D4RL/door/human-v2" in refusal("D4RL/door/human-v2")


def test_a_minari_folder_is_never_overwritten():
    Path("empty").mkdir()
    write_minari(columns_of(episodes_of()), "empty")
    with pytest.raises(DataError, match="exists already"):
        write_minari(columns_of(episodes_of(seed=1)), "empty")
    with pytest.raises(DataError, match="not a folder"):
        check_target("empty/data/metadata.json/below")
    assert_columns(load_dataset("empty"), columns_of(episodes_of()))


def test_a_failed_write_leaves_what_was_there(monkeypatch):
    columns = columns_of(episodes_of())
    with pytest.raises(DataError, match="next_obs of row 0 is not the obs"):
        write_minari(columns | {"next_obs": columns["next_obs"] + 1}, "out/jumps-v0")
    file = offline_data_save_type(columns, "out/data.hdf5")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writers.os, "fsync", full_disk)
    with pytest.raises(DataError, match="free space"):
        offline_data_save_type(columns_of(episodes_of(seed=1)), file, force=True)
    assert list(Path("out").iterdir()) == [file]
    assert_columns(load_dataset(file), columns)


def test_di_engines_layout_has_its_names_and_one_row_a_step_in_every_array():
    assert offline_data_save_type(columns_of(episodes_of()), "run/expert.pkl") == Path("run/expert_demos.hdf5")
    with h5py.File("run/expert_demos.hdf5") as file:
        assert set(file) > {"obs", "action", "reward", "done", "next_obs"} and file["reward"].shape == (10, 1)
        assert {len(array) for array in file.values()} == {10} and np.flatnonzero(file["done"]).tolist() == [2, 7, 9]
    with pytest.raises(ConfigError, match="Use data_type='hdf5'"):
        offline_data_save_type(columns_of(episodes_of()), "expert.pkl", "naive")


def test_our_file_gives_back_spaces_returns_and_all(tiny_chunks):
    support.write_d4rl(episodes_of(), "d4rl.hdf5")
    for dataset in (load_dataset("d4rl.hdf5"), Dataset.from_columns(nested_episode(ACTIONS[1])[1], NESTED, ACTIONS[1])):
        again = load_dataset(offline_data_save_type(dataset, "ours.hdf5", force=True))
        assert again.info() | {"format": dataset.format} == dataset.info()
        assert again.has_terminal_obs == dataset.has_terminal_obs


def test_a_space_too_long_for_a_small_attribute_is_kept():
    frames = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    columns = {"obs": np.zeros((1, 84, 84, 4), np.uint8), "action": [2], "terminated": [True]}
    file = offline_data_save_type(columns, "frames.hdf5", observation_space=frames, action_space=ACTIONS[0])
    assert load_dataset(file).declares_spaces and load_dataset(file).observation_space == frames


def test_the_stored_first_version_opens_and_a_later_one_is_refused():
    dataset = load_dataset(FIXTURE)
    assert dataset.columns["next_obs"]["x"].tolist() == [[1.5], [2.5], [8.5]]
    assert (dataset.columns["action"].tolist(), dataset.returns.tolist()) == ([1, 2, 1], [3, 4])
    assert dataset.columns["truncated"].tolist() == [False, False, True]
    assert dataset.action_space == spaces.Discrete(3, start=1) and dataset.declares_spaces
    assert dataset.fingerprint == "667a6f2cd2b741be"  # Runs hold it, and refuse to resume if it changes.
    Path("later.hdf5").write_bytes(FIXTURE.read_bytes())
    with h5py.File("later.hdf5", "a") as file:
        file.attrs["ding_like"] = '{"version": 3}'
    assert "Upgrade ding_like" in refusal("later.hdf5")
