"""Logs as plants write them: paid at the end, with uneven clocks, large readings and local spellings."""

import os
import sys
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ding_like.agents.offline import FQE, ReplayBuffer, TD3BCAgent
from ding_like.data import Dataset, load_dataset
from ding_like.ope import fqe
from ding_like.utils.errors import DataError
from tests.data.datasets.support import hdf5, refusal, text_file, write_table
from tests.data.test_feed import run_fetcher

ROWS = np.arange(120)
LAST = ROWS % 10 == 9
NOISE = np.random.default_rng(0).normal(size=120)


def log(**columns):
    rows = np.arange(len(next(iter(columns.values()))))
    return write_table({"obs": rows, "action": (rows % 7 + 0.5) / 8} | columns, "log.csv")


@pytest.mark.parametrize(
    "reward", [5.0 * LAST, 1.0 * (ROWS == 39), LAST - 1.0, NOISE + 20 * LAST], ids=["yield", "once", "costs", "bonus"]
)
@pytest.mark.parametrize(
    "marks",
    [
        {"done": LAST},
        {"episode": ROWS // 10},
        {"step": ROWS + 500 * (ROWS // 10)},
        {"done": LAST, "next_obs": ROWS + 1},
    ],
    ids=["done", "episode", "gaps", "next_obs"],
)
def test_ends_that_pay_are_never_guessed_to_be_time_limits(reward, marks):
    assert "data.episode_end=terminated" in refusal(log(reward=reward, **marks))
    learned = load_dataset("log.csv", episode_end="terminated").columns["reward"]
    assert learned.sum() == pytest.approx(reward.sum(), abs=1e-4)


def test_a_cost_that_grows_ever_faster_is_no_pay_at_the_end():
    rows = np.arange(1000)
    assert len(load_dataset(log(reward=-((rows % 50) ** 3.0), episode=rows // 50))) == 980


def test_a_log_with_the_newest_row_first_is_read_forwards():
    times = [(datetime(2024, 6, 1) - timedelta(minutes=row)).isoformat() for row in range(5)]
    columns = load_dataset(log(step=times)).columns
    assert columns["obs"].ravel().tolist() == [4, 3, 2, 1] and columns["next_obs"].ravel().tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("reward", [NOISE, ROWS % 10, 1.0 * (NOISE > 1), 5.0 * (ROWS % 10 == 8), np.ones(120)])
def test_last_rows_like_any_other_need_no_setting(reward):
    dataset = load_dataset(log(reward=reward, done=LAST))
    assert len(dataset) == 108 and not dataset.drops_rewards


def test_nothing_learns_from_a_log_whose_flagged_time_limits_hide_its_rewards():
    dataset = load_dataset(log(reward=NOISE + 20 * LAST, truncated=LAST))
    for learn in (
        lambda: run_fetcher(dataset, name="iql"),
        lambda: fqe(lambda obs: obs, dataset),
        lambda: TD3BCAgent(train_data=dataset),
    ):
        with pytest.raises(DataError, match=r"data\.episode_end=terminated"):
            learn()
    assert run_fetcher(dataset, name="bc", iterations=1)[0].update_count == 1
    assert len(load_dataset("log.csv", episode_end="terminated")) == 120
    assert not load_dataset("log.csv", episode_end="truncated").drops_rewards
    assert load_dataset(log(reward=1.0 * LAST, truncated=LAST), episode_end="truncated").drops_rewards


@pytest.mark.parametrize(
    "seconds",
    [
        60 * ROWS - 59 * (ROWS > 50),
        60 * ROWS + 59 * (ROWS == 50),
        60 * ROWS + np.random.default_rng(1).integers(-28, 29, 120),
        np.cumsum(np.random.default_rng(2).uniform(20, 100, 120)),
    ],
    ids=["close pair", "late row", "jittered clock", "jittered intervals"],
)
def test_an_uneven_clock_splits_only_where_rows_are_missing(tiny_chunks, seconds):
    assert len(load_dataset(log(step=seconds))) == 119
    assert load_dataset(log(step=seconds + 600 * (ROWS >= 80))).episode_lengths.tolist() == [79, 39]


def test_a_log_at_two_rates_needs_the_longest_step():
    seconds = np.cumsum(np.where(ROWS < 90, 60, 300))
    assert "data.max_gap" in refusal(log(step=seconds))
    assert len(load_dataset("log.csv", max_gap=300)) == 119


def across_the_change(minutes, form="%Y-%m-%d %H:%M:%S", drift=0):
    """Berlin's clocks, which went back at 01:00 UTC on 29 October 2023."""
    change = datetime(2023, 10, 29, 1, tzinfo=UTC)
    times = [change + timedelta(minutes=minutes * n, seconds=drift * (n >= 0)) for n in range(-30, 30)]
    return np.array([each.astimezone(timezone(timedelta(hours=1 + (each < change)))).strftime(form) for each in times])


@pytest.mark.parametrize("marks", [{}, {"episode": np.zeros(60, int)}])
@pytest.mark.parametrize(
    "times",
    [
        across_the_change(7),
        across_the_change(15),
        across_the_change(60),
        across_the_change(10, "%d.%m.%Y %H:%M"),
        across_the_change(10, "%Y-%m-%dT%H:%M:%S%z"),
    ],
)
def test_the_hour_that_comes_twice_keeps_its_order(times, marks):
    dataset = load_dataset(log(step=times, **marks))
    assert dataset.columns["next_obs"].ravel().tolist() == list(range(1, 60)) and len(dataset.returns) == 1


def test_the_hours_are_told_apart_in_parquet_in_reverse_and_among_other_episodes():
    times = across_the_change(7).astype("datetime64[ms]").repeat(2)
    table = {"episode": ROWS % 2, "step": times, "obs": ROWS * 1.0, "action": NOISE}
    parquet.write_table(pa.table({name: column[::-1] for name, column in table.items()}), "log.parquet")
    columns = load_dataset("log.parquet").columns
    assert (columns["next_obs"] - columns["obs"]).ravel().tolist() == [2] * 118


def test_hours_that_were_sorted_into_each_other_are_refused():
    assert "twice the usual rows" in refusal(log(step=np.sort(across_the_change(5, drift=20))))


def test_a_clock_that_was_set_back_is_not_sorted_over_earlier_rows():
    seconds = 60 * ROWS - 1010 * (ROWS >= 70)
    assert "line 72, column 'step'" in refusal(log(step=seconds, episode=0 * ROWS))
    assert len(load_dataset(log(step=np.roll(60 * ROWS, 40), episode=0 * ROWS))) == 119


@pytest.mark.parametrize(
    "form",
    ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M:%S", "%Y/%m/%d %H:%M", "%d-%b-%Y %H:%M:%S.250"],
)
def test_times_in_the_usual_spellings_order_the_rows(form):
    times = np.array([(datetime(2024, 1, 30) + timedelta(hours=5 * n)).strftime(form) for n in range(20)])
    dataset = load_dataset(log(step=times[::-1], episode=np.zeros(20, int)))
    assert dataset.columns["obs"].ravel().tolist() == list(range(19, 0, -1))


def test_dates_that_could_be_either_way_round_need_the_format():
    file = log(step=["01/02/2024", "02/01/2024", "01/03/2024"], episode=[0, 0, 0])
    assert "data.time_format" in refusal(file)
    assert load_dataset(file, time_format="%d/%m/%Y").columns["obs"].ravel().tolist() == [1, 0]
    assert "line 4, column 'step' is 'Total'" in refusal(log(step=["2024-01-01", "2024-01-02", "Total"]))


def test_fractions_of_a_second_count():
    times = [f"13.01.2024 08:00:00,{tenth}" for tenth in (3, 1, 2)]
    assert load_dataset(log(step=times, episode=[0, 0, 0])).columns["obs"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize("role", ["obs", "action", "reward"])
@pytest.mark.parametrize("values", [1.7e9 + 10 * ROWS, 5e6 + 0.01 * ROWS, 48.137 + 1e-6 * ROWS])
def test_readings_whose_changes_float32_would_erase_are_refused(role, values):
    message = refusal(log(**{role: values}))
    assert f"column '{role}'" in message and "data.round_to_float32" in message
    assert len(load_dataset("log.csv", round_to_float32=True)) == 119


def test_large_readings_are_found_in_any_container():
    meters = 10**9 * (1 + ROWS % 2) + ROWS
    assert "float32" in refusal(log(obs=meters, episode=ROWS % 2))
    assert "entry 1" in refusal(hdf5(observations=np.c_[ROWS, 10**9 + ROWS], actions=NOISE, terminals=LAST))
    with pytest.raises(DataError, match=r"obs\.meter"):
        Dataset.from_columns({"obs": {"meter": 1e9 + ROWS}, "action": NOISE})
    buffer = ReplayBuffer(1, 1)
    for row in range(9):
        buffer.add([1e9 + row], [0.5], [1e9 + row + 1], [0.5], 1.0)
    with pytest.raises(DataError, match="float32"):
        FQE(lambda states: states, 1, 1, buffer, ([4], 1)).train_step()


@pytest.mark.parametrize(
    "values", [101_325 + NOISE, 1.7e9 + 3600 * ROWS, 21 + 0.5**ROWS, np.full(120, 1e9 + 0.1), 1 + 1e-9 * NOISE]
)
def test_readings_that_keep_what_matters_are_read(values):
    assert len(load_dataset(log(obs=values))) == 119


@pytest.mark.parametrize(
    "cell, settings, expected",
    [
        ("[0,5 1,5]", {}, [0.5, 1.5]),
        ("[0,5; -1,5; 2]", {"decimal": ","}, [0.5, -1.5, 2]),
        ("[0,5, 1,5]", {}, [0.5, 1.5]),
        ("[1.200,5 3]", {}, [1200.5, 3]),
        ("[0.5, 1.5]", {"decimal": ","}, [0.5, 1.5]),
        ("[0.5,1.5]", {}, [0.5, 1.5]),
        ("[1, 2]", {}, [1, 2]),
    ],
)
def test_a_decimal_comma_stays_in_its_number(cell, settings, expected):
    file = text_file(f'obs;action;done\n"{cell}";0,25;1\n')
    assert load_dataset(file, **settings).columns["obs"].tolist() == [expected]


def test_commas_that_may_be_either_are_refused():
    file = text_file("obs;action;done\n[0,5,1,5];1;1\n")
    assert "data.decimal" in refusal(file) and "Put a space" in refusal(file, decimal=",")
    assert load_dataset(file, decimal=".").columns["obs"].tolist() == [[0, 5, 1, 5]]


def test_a_row_of_units_and_a_trailing_minus_are_read():
    text = "obs,action,done\nm3/h,1/s,\n2.5-,1,0\n3,0,1\n"
    assert load_dataset(text_file(text)).columns["obs"].ravel().tolist() == [-2.5, 3]
    assert "line 5" in refusal(text_file(text + "x,0,1\n"))


@pytest.mark.skipif(sys.platform != "linux", reason="names must be Unicode")
def test_a_log_is_read_from_a_folder_whose_name_is_not_utf8():
    (folder := Path(os.fsdecode(b"pr\xfcfung"))).mkdir()
    assert len(load_dataset(Path(log(reward=NOISE)).rename(folder / "log.csv"))) == 119
