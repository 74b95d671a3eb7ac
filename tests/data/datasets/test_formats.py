import contextlib
import json
import logging
import pickle
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ding_like.data import Dataset, create_dataset, load_dataset, offline_data_save_type
from ding_like.utils.errors import ConfigError, DataError
from tests.data.datasets import support
from tests.data.datasets.support import assert_columns, columns_of, episodes_of, hdf5, refusal, without_final_obs
from tests.paths import ROOT

SHARED = ROOT.parent / "shared" / "data"


def write_ours(episodes, path):
    offline_data_save_type(columns_of(episodes), "ours.hdf5").rename(path)


# Each writer, with the format's name, whether it has final observations, and whether it marks time limits.
LAYOUTS = {
    support.write_d4rl: ("d4rl", False, True),
    support.write_d4rl_with_next: ("d4rl", True, True),
    support.write_d3rlpy_1: ("d3rlpy", False, True),
    support.write_d3rlpy_2: ("d3rlpy", False, True),
    support.write_di_engine: ("di_engine", True, False),
    write_ours: ("di_engine", True, True),
    support.write_imitation: ("imitation", True, False),
    support.write_stable_baselines: ("stable_baselines", False, False),
    support.write_csv: ("csv", True, True),
    support.write_parquet: ("parquet", True, True),
}
# Each reading of HDF5 forks. All its layouts meet damage in the same child, so the quick tier damages only one.
LIKE_D4RL = (
    support.write_d4rl_with_next,
    support.write_d3rlpy_1,
    support.write_d3rlpy_2,
    support.write_di_engine,
    write_ours,
)


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr("ding_like.data.datasets.hdf5.isolated", lambda open_source, _, files: open_source(files))


@pytest.mark.parametrize("write", LAYOUTS)
@settings(max_examples=10)
@given(lengths=st.lists(st.integers(1, 5), min_size=1, max_size=5), mapped=st.booleans())
def test_any_episodes_come_back_from_every_format_under_any_name(tiny_chunks, in_this_process, write, lengths, mapped):
    name, has_final_obs, marks_limits = LAYOUTS[write]
    episodes = episodes_of(lengths, [length < 5 for length in lengths])
    write(episodes, "misnamed.txt")
    dataset = load_dataset("misnamed.txt", memory_map=mapped, **{} if marks_limits else {"max_episode_steps": 5})
    assert_columns(dataset, columns_of(episodes if has_final_obs else without_final_obs(episodes)))
    assert (dataset.format, dataset.memory_mapped) == (name, mapped)
    assert dataset.has_terminal_obs == (has_final_obs or set(lengths) == {5})
    np.testing.assert_allclose(dataset.returns, [each.reward.sum() for each in episodes], atol=1e-5)


@pytest.mark.parametrize("write", [each for each in LAYOUTS if each in (support.write_d4rl, *LIKE_D4RL)])
def test_the_child_process_hands_over_every_hdf5_layout(tiny_chunks, write):
    _, has_final_obs, marks_limits = LAYOUTS[write]
    write(episodes := episodes_of([2, 5, 4], [True, False, True]), "data")
    dataset = load_dataset("data", **{} if marks_limits else {"max_episode_steps": 5})
    assert_columns(dataset, columns_of(episodes if has_final_obs else without_final_obs(episodes)))
    np.testing.assert_allclose(dataset.returns, [each.reward.sum() for each in episodes], atol=1e-5)


@pytest.mark.parametrize(
    "write", [pytest.param(each, marks=[pytest.mark.slow] * (each in LIKE_D4RL)) for each in LAYOUTS]
)
@settings(max_examples=25)
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_damaged_file_is_read_or_refused_with_a_data_error(write, place, byte):
    write(episodes_of(), "data")
    data = Path("data").read_bytes()
    at = int(place * len(data))
    Path("data").write_bytes(data[:at] if byte is None else data[:at] + bytes([byte]) + data[at + 1 :])
    if byte is None and write is not support.write_csv:  # Text that is cut between rows is still a log.
        assert refusal("data").isprintable()
        return
    with contextlib.suppress(DataError):
        json.dumps(load_dataset("data").info(), allow_nan=False)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real datasets are not in ../shared/data")
@pytest.mark.parametrize(
    "path, episodes, transitions, mean, terminated",
    [
        ("imitation/cartpole_final.npz", 57, 26964, 473.05, 57 - 15),
        ("imitation/pendulum_final.npz", 56, 11200, -189.40, 0),
        ("stable-baselines/expert_pendulum.npz", 100, 19900, -149.87, 0),
        ("D4RL/door/human-v2", 25, 6729, 802.81, 0),
    ],
)
def test_real_datasets_have_their_published_counts(monkeypatch, path, episodes, transitions, mean, terminated):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(SHARED / "minari"))
    info = load_dataset(SHARED / path if path.endswith(".npz") else path).info()
    assert (info["episodes"], info["transitions"], info["terminated"]) == (episodes, transitions, terminated)
    assert info["return_mean"] == pytest.approx(mean, abs=0.005)


def rows(count=5, **more):
    return {"observations": np.arange(count * 1.0)[:, None], "actions": np.full((count, 1), 0.5), **more}


def test_a_terminal_row_stays_and_a_timeout_row_goes():
    file = hdf5(**rows(), rewards=[1, 2, 4, 8, 16], terminals=[0, 1, 0, 0, 0], timeouts=[0, 0, 0, 0, 1])
    dataset = load_dataset(file)
    assert dataset.columns["obs"].ravel().tolist() == [0, 1, 2, 3]
    assert dataset.columns["next_obs"].ravel().tolist() == [1, 1, 3, 4]  # Row 1 does not lead to row 2.
    assert dataset.columns["terminated"].tolist() == [False, True, False, False]
    assert dataset.columns["truncated"].tolist() == [False, False, False, True]
    assert dataset.returns.tolist() == [1 + 2, 4 + 8 + 16]


def test_without_timeouts_the_steps_are_counted_to_the_limit():
    file = hdf5(**rows(9), rewards=np.ones(9), terminals=np.arange(9) == 1)
    assert "data.max_episode_steps" in load_dataset(file).warnings[-1]
    # 2 rows terminate; the other 7 are 4 and 3, which each lose their last.
    assert load_dataset(file, max_episode_steps=4).columns["obs"].ravel().tolist() == [0, 1, 2, 3, 4, 6, 7]


def test_d3rlpys_doubled_terminal_flag_ends_one_episode():
    flags = {"terminals": [0, 1, 1, 0, 1, 1], "episode_terminals": [0, 0, 1, 0, 0, 1], "discrete_action": True}
    dataset = load_dataset(hdf5(**rows(6) | {"actions": np.ones((6, 1))}, rewards=np.ones(6), **flags))
    assert dataset.episode_starts.tolist() == [0, 3] and dataset.columns["action"].tolist() == [1] * 6


def test_d3rlpys_tuple_observations_become_entries():
    arrays = {"observations_0_0": np.ones((2, 3)), "observations_0_1": np.ones((2, 4, 4), np.uint8)}
    arrays |= {"actions_0": [[0], [1]], "rewards_0": [[1.0], [1.0]], "terminated_0": True}
    obs = load_dataset(hdf5(columns=["observations"], num_episodes=1, **arrays)).columns["obs"]
    assert (obs["0"].dtype, obs["1"].dtype, obs["1"].shape) == (np.float32, np.uint8, (2, 4, 4))


def test_an_array_saved_by_column_is_read_by_row():
    obs = np.arange(8.0).reshape(2, 4).T
    np.savez("data.npz", obs=obs, actions=[[0], [1], [1], [0]], rewards=np.ones(4), episode_starts=[1, 0, 0, 0])
    dataset = load_dataset("data.npz")
    assert dataset.columns["obs"].tolist() == obs.tolist() and dataset.columns["action"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "change, words",
    [
        ({"rewards": [0, 0, 0, np.nan, 0]}, "row 3, column 'rewards' is NaN"),
        ({"observations": [[0, 0], [0, 0], [0, 1e39], [0, 0], [0, 0]]}, "row 2, column 'observations', entry 1"),
        ({"rewards": np.ones(4)}, "row 4, column 'rewards'"),
        ({"terminals": [0, 0, 0, 0, 2]}, "row 4, column 'terminals' is 2, not 0 or 1"),
        ({"rewards": np.ones((5, 2))}, "'rewards' has rows of shape (2,)"),
        ({"rewards": ["a"] * 5}, "column 'rewards' is not a number"),
        ({"actions": None}, "no column 'actions', only 'observations'"),
    ],
)
def test_a_bad_array_is_refused_with_its_row_and_column(tiny_chunks, change, words):
    arrays = rows(rewards=np.ones(5), terminals=np.zeros(5)) | change
    assert words in refusal(hdf5(**{name: array for name, array in arrays.items() if array is not None}))


def test_imitation_without_final_observations_is_ragged():
    np.savez("data.npz", obs=np.ones((4, 2)), acts=np.ones(4, int), indices=[2], terminal=[True, True])
    assert "'obs' is ragged at row 4" in refusal("data.npz")


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_no_reader_unpickles():
    Path("a.hdf5").write_bytes(pickle.dumps(Marker()))
    torch.save(Marker(), "b.npz")
    np.savez("c.npz", obs=np.array([Marker()]), actions=[0], episode_starts=[True])
    assert all("could run code" in refusal(name) for name in ("a.hdf5", "b.npz", "c.npz"))
    assert not Path("marker").exists()


def test_other_files_are_refused_with_the_cure():
    with zipfile.ZipFile("book.csv", "w") as book:
        book.writestr("xl/workbook.xml", "")
    Path("noise").write_bytes(bytes(range(256)))
    Path("folder").mkdir()
    assert "Save the sheet as CSV" in refusal("book.csv")
    assert "Convert it to one of these" in refusal("noise")
    assert "no Minari dataset" in refusal("folder")
    assert "Check the path" in refusal("absent.csv")
    assert "'weights', which is no layout" in refusal(hdf5(weights=[1.0]))


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_values_in_another_file_are_refused(kind):
    hdf5("other.hdf5", rewards=np.ones(5))
    with h5py.File(hdf5(**rows(), terminals=np.zeros(5)), "a") as file:
        if kind == "link":
            file["rewards"] = h5py.ExternalLink("other.hdf5", "rewards")
        elif kind == "storage":
            file.create_dataset("rewards", (5,), "u1", external=[("other.hdf5", 0, 5)])
        else:
            layout = h5py.VirtualLayout((5,), "f8")
            layout[:] = h5py.VirtualSource("other.hdf5", "rewards", (5,))
            file.create_virtual_dataset("rewards", layout)
    assert "'rewards' is a link, or is stored in another file" in refusal("data.hdf5")


def test_a_header_that_claims_a_huge_array_is_refused():
    with h5py.File("data.hdf5", "w") as file:
        for name in ("observations", "actions", "terminals"):
            file.create_dataset(name, (10**12,), "f4", chunks=(1024,))
    assert "claims the shape (1000000000000,)" in refusal("data.hdf5")
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name in ("obs", "actions", "episode_starts"):
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, {"shape": (10**12,), "fortran_order": True, "descr": "<f4"})
    assert "claims the shape (1000000000000,)" in refusal("data.npz")


def test_a_group_that_contains_itself_is_refused():
    with h5py.File(hdf5(action=[0], done=[1]), "a") as file:
        group = file.create_group("obs")
        group["again"] = group
    assert "levels" in refusal("data.hdf5")


def test_a_missing_extra_is_named_and_npz_needs_none(monkeypatch):
    for write in (support.write_d4rl, support.write_csv, support.write_imitation):
        write(episodes_of(), write.__name__)
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for name in ("write_d4rl", "write_csv"):
        with pytest.raises(ConfigError, match=r"ding_like\[offline\]"):
            load_dataset(name)
    assert len(load_dataset("write_imitation")) == 10


def test_the_last_load_is_remembered_until_the_file_or_a_setting_changes():
    support.write_csv(episodes_of(), "log.csv")
    first = load_dataset("log.csv")
    assert load_dataset(Path("log.csv").resolve(), holdout=0.5) is first
    assert load_dataset("log.csv", action_low=-9, action_high=9).action_space.high.tolist() == [9, 9]
    first = load_dataset("log.csv")
    support.write_csv(episodes_of(seed=1), "log.csv")
    assert load_dataset("log.csv").fingerprint != first.fingerprint


@pytest.mark.parametrize(
    "given, words",
    [
        ({"episode_ends": "auto"}, "Unknown key 'data.episode_ends'. Did you mean 'data.episode_end'"),
        ({"columns": {"rewards": "r"}}, "Did you mean 'data.columns.reward'"),
        ({"holdout": 1}, "data.holdout should be less than 1"),
        ({"action_low": 1, "action_high": [2, 1]}, "not below action_high"),
        ({"delimiter": "ab"}, "data.delimiter should be one character"),
    ],
)
def test_settings_are_validated(given, words):
    with pytest.raises(ConfigError, match=words):
        load_dataset("log.csv", **given)


def test_create_dataset_follows_di_engines_naming_and_warns_once(caplog):
    offline_data_save_type(columns_of(episodes_of()), "run/expert.pkl")
    with caplog.at_level(logging.WARNING, "ding_like"):
        raw = create_dataset({"policy": {"collect": {"data_path": "run/expert.pkl", "data_type": "hdf5"}}})
        compiled = create_dataset({"data": {"path": "run/expert_demos.hdf5"}})
    assert isinstance(raw, Dataset) and raw is compiled
    assert caplog.messages == raw.warnings != []
    with pytest.raises(ConfigError, match=r"data\.path is missing"):
        create_dataset({"policy": {}})
