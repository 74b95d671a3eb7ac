import json
import re

import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from ding_like.data import load_dataset
from ding_like.utils.errors import ConfigError
from tests.data.datasets.support import (
    assert_columns,
    columns_of,
    episodes_of,
    refusal,
    table_of,
    text_file,
    write_table,
)

CLEAN = """episode,obs_0,obs_1,action,reward,done
run a,0.5,1200.25,-0.25,1,false
run a,1.5,-3,0.75,2,true
run b,2.5,4,0.5,4,false
run b,3.5,5,1.25,8,false
run b,4.5,6,0.125,16,true
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "German Excel": GERMAN.replace("1200", "1.200").replace("false", "FALSCH").replace("true", "WAHR"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM": "\ufeff" + CLEAN,
    "titles": 'sep=,\n"Line 3,\nboiler",,,,,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n,,\n"),
    "capitals": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("obs_", "Obs ").replace("run a", "run\u00a0a", 1),
    "Windows": CLEAN.replace("\n", "\r\n").rstrip(),
    "old Mac": CLEAN.replace("\n", "\r"),
    "trailing delimiter": CLEAN.replace("false\n", "false,\n").replace("true\n", "true,\n"),
    "minus sign": CLEAN.replace("-", "\u2212"),
}


def assert_is_the_clean_log(dataset):
    assert dataset.columns["obs"].tolist() == [[0.5, 1200.25], [1.5, -3], [2.5, 4], [3.5, 5], [4.5, 6]]
    assert dataset.columns["action"].ravel().tolist() == [-0.25, 0.75, 0.5, 1.25, 0.125]
    assert dataset.columns["terminated"].tolist() == [False, True, False, False, True]
    assert dataset.returns.tolist() == [3, 28]


@pytest.mark.parametrize("name", SAVED)
def test_a_log_as_spreadsheets_save_it_reads_like_a_clean_one(name):
    assert_is_the_clean_log(load_dataset(text_file(SAVED[name])))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
def test_excels_encodings_are_read(encoding):
    text = "Kühlung\r\n" + GERMAN.replace(";", "\t").replace("run", "Prüfung")
    assert_is_the_clean_log(load_dataset(text_file(text if encoding == "cp1252" else "\ufeff" + text, encoding)))


def test_a_number_that_could_be_thousands_needs_the_setting():
    file = text_file("obs;action;done\n7;0;0\n1,250;1;1\n")
    assert re.search(r"line 3, column 'obs' is '1,250'.*data\.decimal", refusal(file))
    assert load_dataset(file, decimal=",").columns["obs"][1] == 1.25
    assert load_dataset(file, decimal=".").columns["obs"][1] == 1250


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("3.5", "NaN", "line 5, column 'obs_0' is NaN"),
        (",16,", ",-inf,", "line 6, column 'reward' is -inf"),
        (",5,", ",,", "line 5, column 'obs_1' is empty"),
        ("0.75", "#DIV/0!", "line 3, column 'action' is '#DIV/0!', not a number"),
        ("3.5", '"3,5"', "line 5, column 'obs_0' is '3,5', but the decimal mark is '.', as in '0.5' at line 2"),
        ("3.5", "3,5", "Line 5 continues after column 'done'"),
        ("0.125,16,true\n", "0.1", "Line 6 ends after 4 of 6 cells, before column 'reward'"),
        ("16,true\n", "16,tr", "line 6, column 'done' is 'tr', which is neither true nor false"),
        ("run b,2.5", ",2.5", "line 4, column 'episode' is empty"),
        ("action", "valve", "among the headers 'episode', 'obs_0', 'obs_1', 'valve', 'reward', 'done'"),
        ("obs_1", "obs_2", "lack number 1"),
        ("obs_1", "obs_0", "'obs_0' appears 2 times"),
        (CLEAN[CLEAN.index("\n") :], "", "no rows"),
        (CLEAN, "", "no rows"),
    ],
)
def test_a_bad_log_is_refused_with_its_line_and_column(old, new, words):
    assert words in refusal(text_file(CLEAN.replace(old, new)))


@given(
    st.lists(st.sampled_from(["1.5,0,0", "1.5,0,0", "", " ", ",,", ","]), max_size=60),
    st.sampled_from(["nan", "x", "1,1"]),
)
def test_the_line_counts_titles_and_blank_rows_in_every_block(tiny_chunks, above, cell):
    lines = ['"A title of\ntwo lines"', "", "obs,action,done", "2.5,1,0", *above, f"{cell},0,1", "", " ", "1,1,1"]
    assert re.search(rf"[Ll]ine {len(above) + 5}\b", refusal(text_file("\n".join(lines))))


def test_a_row_with_only_an_unread_cell_is_not_blank():
    assert "line 3, column 'obs' is empty" in refusal(text_file("clock,obs,action\n1,1,1\n2,,\n3,1,1\n"))


@given(st.randoms(use_true_random=False), st.booleans())
def test_rows_in_any_order_are_put_back_by_episode_and_step(tiny_chunks, random, mapped):
    episodes, order = episodes_of((4, 1, 6, 3), (True, True, False, False)), random.sample(range(14), 14)
    table = {name: column[order] for name, column in table_of(episodes).items()}
    expected = columns_of([episodes[index] for index in dict.fromkeys(table["episode"].tolist())])
    assert_columns(load_dataset(write_table(table, "log.csv"), memory_map=mapped), expected)


def transitions(text, **settings):
    """Return each episode's (obs, next_obs), and whether it terminated."""
    dataset = load_dataset(text_file(text.replace(" ", "\n")), **settings)
    pairs = np.hstack([dataset.columns["obs"], dataset.columns["next_obs"]]).astype(int)
    episodes = [[tuple(pair) for pair in each.tolist()] for each in np.split(pairs, dataset.episode_starts[1:])]
    return episodes, dataset.columns["terminated"][dataset.episode_starts + dataset.episode_lengths - 1].tolist()


def test_interleaved_episodes_need_no_steps():
    found = transitions("episode,obs,action x,1,0 y,11,0 x,2,1 y,12,1 x,3,0")
    assert found == ([[(1, 2), (2, 3)], [(11, 12)]], [False, False])


def test_logs_that_were_joined_and_reuse_ids_stay_apart():
    found, _ = transitions("episode,step,obs,action 0,0,1,0 0,1,2,0 1,0,5,0 1,1,6,0 0,0,8,1 0,1,9,1")
    assert found == [[(1, 2)], [(8, 9)], [(5, 6)]]


@pytest.mark.parametrize("steps", [(0, 1, 2, 4, 5), (0, 0.1, 0.21, 0.4, 0.5), [f"2024-05-01T10:0{m}" for m in "01245"]])
def test_no_transition_crosses_missing_rows_and_the_gap_is_no_end(steps):
    text = "episode,step,obs,action " + " ".join(f"1,{step},{obs},0" for obs, step in enumerate(steps))
    assert transitions(text, episode_end="terminated") == ([[(0, 1), (1, 2)], [(3, 4), (4, 4)]], [False, True])
    assert any("missing before line 5" in warning for warning in load_dataset("log.csv").warnings)
    assert len(transitions(text, columns={"step": []})[0]) == 1


def test_interleaved_steps_without_episodes_are_refused():
    message = refusal(text_file("step,obs,action\n0,1,0\n0,11,0\n1,2,0\n1,12,0\n"))
    assert "line 5, column 'step'" in message and "data.columns.episode" in message


def flagged(header, lengths):
    return f"obs,action,{header} " + " ".join(f"1,0,{int(t == n - 1)}" for n in lengths for t in range(n))


@pytest.mark.parametrize(
    "header, lengths, settings, terminated",
    [
        ("done", (4, 2, 4), {}, [False, True, False]),  # Two of the longest length show a time limit.
        ("done", (4, 2, 3), {}, [True, True, True]),
        ("done", (4, 2, 3), {"max_episode_steps": 4}, [False, True, True]),
        ("done", (4, 2, 4), {"episode_end": "terminated"}, [True, True, True]),
        ("done", (4, 2, 3), {"episode_end": "truncated"}, [False, False, False]),
        ("terminal", (4, 2, 4), {}, [True, True, True]),
        ("terminal", (4, 2, 4), {"max_episode_steps": 4}, [False, True, False]),
        ("timeout", (4, 2, 3), {"episode_end": "terminated"}, [False, False, False]),
    ],
)
def test_what_an_end_means(header, lengths, settings, terminated):
    assert transitions(flagged(header, lengths), **settings)[1] == terminated


def test_an_assumed_end_is_reported_unless_a_setting_settles_it():
    transitions(flagged("done", (4, 2, 4)))
    assert "2 ends after 4 steps as a time limit, and 1 end as terminated" in load_dataset("log.csv").warnings[-1]
    assert not any("time limit" in warning for warning in load_dataset("log.csv", max_episode_steps=4).warnings)


def test_done_beside_truncated_tells_the_two_apart():
    assert transitions("obs,action,done,truncated 1,0,0,0 2,0,1,1 3,0,1,0 4,0,0,0 5,0,0,0")[1] == [False, True, False]


def test_an_episode_longer_than_the_limit_is_refused():
    assert "line 4 has 3 steps, but data.max_episode_steps is 2" in refusal(text_file(CLEAN), max_episode_steps=2)


def test_the_warning_of_unread_columns_says_where_a_timestamp_goes():
    file = text_file("Time,Shift,obs,action\n1,a,1,.5\n2,a,2,.1\n3,a,3,.2\n")
    assert "A timestamp goes in data.columns.step" in load_dataset(file).warnings[0]
    assert load_dataset(file, columns={"step": "Time"}).warnings[0].endswith("in data.columns.")


def test_a_mapping_takes_names_lists_and_patterns():
    file = text_file(
        "Batch,T[10],T[9],Flow (l/s),Valve,Yield,r,next T[9],next T[10],next Flow (l/s)\n7,1,2,3,.5,9,0,4,5,6\n"
    )
    columns = {"obs": ["flow (l/s)", "t*"], "action": "valve", "reward": "Yield", "episode": "batch"}
    dataset = load_dataset(file, columns=columns)
    assert dataset.headers["obs"] == ["Flow (l/s)", "T[9]", "T[10]"]
    assert (dataset.columns["obs"].tolist(), dataset.columns["next_obs"].tolist()) == ([[3, 2, 1]], [[6, 4, 5]])
    assert dataset.returns.tolist() == [9] and "Not reading the columns 'r'" in dataset.warnings[0]
    assert not load_dataset(file, columns={"obs": "t*", "action": "valve"}).has_rewards
    assert "Did you mean 'Valve'?" in refusal(file, columns=columns | {"action": "valv"})
    assert "'Valve' is in both" in refusal(file, columns=columns | {"obs": ["t*", "v*"]})


def test_a_policys_probability_is_no_part_of_the_action():
    dataset = load_dataset(text_file("state_x,state_y,action,action_prob,done\n1,2,1,0.5,1\n"))
    assert (dataset.headers["obs"], dataset.headers["action"]) == (["state_x", "state_y"], ["action"])
    assert (
        not dataset.has_rewards and dataset.columns["reward"].tolist() == [0] and dataset.info()["return_mean"] is None
    )


def test_another_delimiter_is_a_setting():
    file = text_file("obs action done\n1 0 1\n")
    assert "data.delimiter" in refusal(file) and len(load_dataset(file, delimiter=" ")) == 1


def test_cells_may_hold_lists():
    file = text_file('obs,action,done\n"[1.5, 2]",0,0\n[ 3.  -4e0],1,1\n')
    assert load_dataset(file).columns["obs"].tolist() == [[1.5, 2], [3, -4]]
    table = {"episode": ["a", "a"], "obs": [[1.5, 2.0], [3.0, -4.0]], "action": [0, 1], "done": [False, True]}
    parquet.write_table(pa.table(table), "log.parquet")
    assert load_dataset("log.parquet").fingerprint == load_dataset(file).fingerprint
    for obs, words in [
        ([3.0], "row 1, column 'obs' has 1 entries"),
        ([3.0, None], "row 1, column 'obs', entry 1 is empty"),
        ([3.0, np.nan], "row 1, column 'obs[1]' is NaN"),
        (None, "row 1, column 'obs' is empty"),
    ]:
        parquet.write_table(pa.table(table | {"obs": [[1.5, 2.0], obs]}), "log.parquet")
        assert words in refusal("log.parquet")


def with_actions(*actions, header="action", **settings):
    return load_dataset(text_file(f"obs,done,{header}\n" + "".join(f"1,1,{each}\n" for each in actions)), **settings)


def box(low, high):
    return spaces.Box(np.float32(low), np.float32(high))


@pytest.mark.parametrize(
    "actions, settings, space",
    [
        ((-1.234, 0.4), {}, box([-1.3], [0.4])),
        ((101, 1234.5), {}, box([100], [1300])),
        ((2.5, 2.5), {}, box([0], [5])),
        ((0, 0), {}, box([-1], [1])),
        ((0.5, 1), {"action_low": -2}, box([-2], [1])),
        ((2, 1), {}, spaces.Discrete(3)),
        ((-1, 1), {}, spaces.Discrete(3, start=-1)),
        ((2, 1), {"action_low": 1, "action_high": 4}, spaces.Discrete(4, start=1)),
        ((2, 1), {"action_type": "continuous"}, box([1], [2])),
        ((0, 100), {}, box([0], [100])),
        ((0, 100), {"action_type": "discrete"}, spaces.Discrete(101)),
        (("0,2", "1,0"), {"header": "a0,a1", "action_type": "discrete"}, spaces.MultiDiscrete([2, 3])),
    ],
)
def test_the_action_space_comes_from_the_settings_or_the_data(actions, settings, space):
    dataset = with_actions(*actions, **settings)
    assert dataset.action_space == space and all(action in space for action in dataset.columns["action"])
    assert any("data.action_high" in warning for warning in dataset.warnings) != ("action_high" in settings)


def test_actions_that_contradict_the_settings():
    with_actions(0, 1.5, 7)
    assert "line 3, column 'action' is 1.5" in refusal("log.csv", action_type="discrete")
    assert any("beyond their bounds" in each for each in load_dataset("log.csv", action_low=0, action_high=2).warnings)
    with pytest.raises(ConfigError, match="has 2 entries, but an action has 1"):
        load_dataset("log.csv", action_low=[0, 0])
    with_actions(0, 1, 7)
    assert "line 4, column 'action' is 7, outside 0 to 3" in refusal("log.csv", action_high=3)


def test_text_from_the_file_cannot_steer_a_terminal():
    escape = "\x1b]0;title\x07\x9b\u202e"
    info = load_dataset(text_file(f"obs_a{escape},action,done,note{escape}\n1,0,1,x\n")).info()
    texts = [*info["warnings"], *info["headers"]["obs"], refusal(text_file(f"obs,action\n{escape},1\n"))]
    texts.append(refusal(text_file(f"sensor{escape},action\n1,1\n"), columns={"obs": "sensor_title"}))
    assert all(text.isprintable() for text in texts) and "\\x1b" in json.loads(json.dumps(texts[-1]))
