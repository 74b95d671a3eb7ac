"""What a dataset's actions and columns mean after they have been through a file."""

import os
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ding_like.data import Dataset, as_dataset, load_dataset, offline_data_save_type, write_minari
from ding_like.data.feed import Feed
from ding_like.framework.middleware.offline import collected_dataset
from ding_like.spaces import UnitBox
from ding_like.utils import Batch
from ding_like.utils.errors import DataError

SEEN, TRUE, UNIT = spaces.Box(-9, 9, (1,)), spaces.Box(-2, 2, (1,)), spaces.Box(-1, 1, (1,))
writers = pytest.mark.parametrize("write", [write_minari, offline_data_save_type])


def collected(action):
    obs = np.float32([[0], [1]])
    return Batch(obs=obs, next_obs=obs + 1, action=action, reward=np.ones(2, "f"), truncated=[False, True])


def amounts(reach):
    return collected(np.float32([[-reach], [reach]]))


def highest(dataset, space):
    return pytest.approx(Feed(dataset, None, space).take(np.array([1])).action.item())


@writers
@pytest.mark.parametrize("space", [TRUE, UnitBox(TRUE)])
def test_rows_that_may_be_on_either_scale_need_the_setting(write, space):
    path = write(as_dataset(amounts(0.9), SEEN, TRUE), "rows")
    with pytest.raises(DataError, match=r"data\.action_units"):
        highest(load_dataset(path), space)
    assert highest(load_dataset(path, action_units="env"), space) == 0.45
    assert highest(load_dataset(path, action_units="unit"), space) == 0.9


def test_rows_whose_scale_is_known_need_no_setting(caplog):
    assert highest(as_dataset(amounts(0.9), SEEN, UNIT), UnitBox(TRUE)) == 0.9
    # In the env's units these are 0.8, so they still lie in [-1, 1].
    converted = load_dataset(offline_data_save_type(collected_dataset(amounts(0.4), SEEN, TRUE), "rows"))
    assert highest(converted, TRUE) == 0.4 and not converted.from_collector and not caplog.text


@pytest.mark.parametrize(("reach", "bound", "expected"), [(1.5, 2, 0.75), (0.1, 0.2, 0.5), (0.9, np.inf, 0.9)])
def test_actions_that_fit_the_envs_units_get_no_warning(reach, bound, expected, caplog):
    space = spaces.Box(-bound, bound, (1,))
    assert highest(as_dataset(amounts(reach), SEEN, space), space) == expected and not caplog.text


@writers
@pytest.mark.parametrize("given", [None, TRUE])
def test_undeclared_rows_stay_on_the_policys_scale(write, given):
    dataset = as_dataset(amounts(0.9), None, given)
    again = load_dataset(write(dataset, "rows"))
    assert again.from_collector and not again.declares_spaces
    assert highest(again, UnitBox(TRUE)) == 0.9  # Declared bounds would give 0.45.


@writers
@pytest.mark.parametrize("action", [[[-0.9], [0.5]], [-1, 2], [[0, 1], [3, 2]]])
def test_a_guessed_action_space_stays_a_guess(write, action):
    dataset = as_dataset(collected(np.array(action)))
    again = load_dataset(write(dataset, "rows"))
    assert again.guesses_actions and (again.action_space, again.warnings) == (dataset.action_space, dataset.warnings)


def test_minari_keeps_bounds_that_the_settings_gave():
    Path("log.csv").write_text("obs,action,reward,terminated\n0,0.5,1,0\n1,0.25,1,1\n")
    again = load_dataset(write_minari(load_dataset("log.csv", action_low=0, action_high=1.125), "rows"))
    assert again.action_space == spaces.Box(0, 1.125, (1,)) and not again.guesses_actions


@writers
def test_a_writer_syncs_the_files_and_then_the_folder_that_names_them(write, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    write(Dataset.from_columns(amounts(1).arrays), "out/rows")
    assert set(synced[:-1]) == {path.stat().st_ino for path in Path("out").rglob("*")}
    assert synced[-1] == Path("out").stat().st_ino


def log(headers, **columns):
    Path("log.csv").write_text(f"{headers},action,reward\n1,20,2,21,0.5,1\n")
    return load_dataset("log.csv", columns=columns)


@pytest.mark.parametrize(
    ("headers", "columns", "expected"),
    [
        ("obs_0,obs_1,next_state_0,next_state_1", {"obs": ["obs_1", "obs_0"]}, [20, 1, 21, 2]),
        ("obs_0,obs_1,next_state_0,next_state_1", {}, [1, 20, 2, 21]),
        ("obs_x,obs_y,next_state_y,next_state_x", {}, [1, 20, 21, 2]),
        ("x,y,next_obs_x,next_obs_y", {"obs": ["y", "x"]}, [20, 1, 21, 2]),
    ],
)
def test_next_obs_of_another_stem_is_paired_by_ending(headers, columns, expected):
    read = log(headers, **columns).columns
    assert [*read["obs"][0], *read["next_obs"][0]] == expected


def test_next_obs_that_cannot_be_paired_must_be_named():
    headers, obs = "temp,flow,next_state_0,next_state_1", ["flow", "temp"]
    with pytest.raises(DataError, match=r"follows which of 'flow', 'temp'.*data\.columns\.next_obs"):
        log(headers, obs=obs)
    assert log(headers, obs=obs, next_obs=["next_state_1", "next_state_0"]).columns["next_obs"].tolist() == [[21, 2]]
