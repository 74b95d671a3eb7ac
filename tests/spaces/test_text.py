"""Entries of text are left out by one rule: in envs, datasets, loaded policies and exports."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple
from hypothesis import assume, given
from hypothesis import strategies as st

import ding_like
from ding_like.data import Dataset, load_dataset
from ding_like.envs import create_env_manager
from ding_like.envs.core.checks import checked_observations
from ding_like.spaces import ObservationError, ObservationLayout, without_text
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import tree_leaves
from tests.entry.support import TINY_PPO, succeed, write_config

NUMBERS = Box(0, 9, (1,))


class Orders(gymnasium.Env):
    observation_space = Dict(note=Text(4), pair=Tuple([Text(4), NUMBERS, Discrete(9)]))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def observe(self):
        return {"note": "go", "pair": ("on", np.float32([self.time / 2]), self.time)}

    def step(self, action):
        self.time += 1
        return self.observe(), float(action), self.time == 3, False, {}


def several(num_envs):
    return gymnasium.vector.SyncVectorEnv([Orders] * num_envs)


def numbers_in(value):
    if isinstance(value, dict | tuple):
        return [each for part in (value.values() if isinstance(value, dict) else value) for each in numbers_in(part)]
    return [] if isinstance(value, str) else [value]


def nested(parts):
    some = st.lists(parts, min_size=1, max_size=3)
    return some.map(Tuple) | some.map(lambda given: Dict(dict(zip("abc", given, strict=False))))


@given(nested(st.recursive(st.builds(Discrete, st.just(1000)) | st.builds(Text, st.just(3)), nested, max_leaves=4)))
def test_just_the_numbers_are_stored_in_their_order(space):
    space.seed(0)
    assume(expected := numbers_in(obs := space.sample()))
    layout, batches = ObservationLayout(space), gymnasium.vector.utils
    batch = batches.concatenate(space, [obs], batches.create_empty_array(space, 1))
    for stored in (layout.stack([obs]), checked_observations(layout, batch, 1)):
        assert [leaf.item() for leaf in tree_leaves(stored)] == expected
    assert without_text(layout.space) is layout.space


@pytest.mark.parametrize("space", [Text(3), Tuple([Text(3)]), Dict(observation=Text(3), action_mask=MultiBinary(2))])
def test_an_observation_of_nothing_but_text_is_refused(space):
    with pytest.raises(ConfigError, match="has a Text space"):
        ObservationLayout(space)


@pytest.mark.parametrize("obs", [{"a": 1, "b": 2, "c": "go"}, {"a": "go"}])
def test_a_spare_number_or_text_in_place_of_a_number_is_still_refused(obs):
    with pytest.raises(ObservationError):
        ObservationLayout(Dict(a=Discrete(3), c=Text(3))).stack([obs])


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("name", "kind"), [("Orders", "base"), ("Orders", "subprocess"), ("several", "vector")])
def test_every_manager_leaves_text_out(name, kind):
    envs = create_env_manager({"env_id": f"tests.spaces.test_text:{name}", "manager": {"type": kind}}, "collector")
    envs.launch()
    assert envs.observation_space == Dict(pair=Tuple([NUMBERS, Discrete(9)]))
    np.testing.assert_equal(envs.advance(np.array([1])).next_obs, {"pair": {"0": [[0.5]], "1": [1]}})
    assert envs.text_entries == ["obs.note", "obs.pair.0"]
    envs.close()


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_a_minari_tuple_loads_as_the_env_would_store_it(storage, monkeypatch, tmp_path):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    obs = {"note": ["go"] * 2, "pair": (["on"] * 2, np.float32([[0], [0.5]]), np.array([0, 1]))}
    ends = {"terminations": [True], "truncations": [False]}
    episode = minari.data_collector.EpisodeBuffer(observations=obs, actions=np.array([1]), rewards=[1.0], **ends)
    spaces = {"observation_space": Orders.observation_space, "action_space": Orders.action_space}
    minari.create_dataset_from_buffers("orders-v0", [episode], data_format=storage, **spaces)
    dataset = load_dataset("orders-v0")
    assert dataset.observation_space == without_text(Orders.observation_space)
    np.testing.assert_equal(dataset.columns["next_obs"], {"pair": {"0": [[0.5]], "1": [1]}})
    assert [each.split("'")[1] for each in dataset.warnings[:2]] == ["note", "pair.0"]


@pytest.mark.parametrize("space", [None, Dict(note=Text(4), x=NUMBERS)])
def test_columns_of_text_are_left_out(space):
    obs = {"note": np.array(["go", "on"]), "x": np.float32([[1], [2]])}
    columns = {"obs": obs, "next_obs": obs, "action": [0, 1], "reward": [0, 1], "terminated": [True, True]}
    dataset = Dataset.from_columns(columns, space, Discrete(2))
    assert list(dataset.columns["obs"]) == list(dataset.observation_space) == ["x"]
    assert "The entry 'note' holds text, and is left out." in dataset.warnings


def test_a_loaded_policy_acts_alike_with_the_text_and_without():
    succeed("train", write_config(TINY_PPO), "env.env_id=tests.spaces.test_text:Orders", "runtime.executor=eager")
    act, numbers = ding_like.load_policy("run"), (np.float32([1]), 2)
    assert act({"note": "go", "pair": ("on", *numbers)}) == act({"pair": numbers})


@pytest.mark.slow
@pytest.mark.parametrize("wrappers", ["[]", "[minigrid.wrappers:ImgObsWrapper]"])
def test_minigrid_trains_resumes_and_is_deployed(wrappers):
    pytest.importorskip("minigrid")
    keys = ["env.env_id=minigrid:MiniGrid-Empty-5x5-v0", f"env.env_wrapper={wrappers}", "env.manager.type=subprocess"]
    succeed("train", write_config(TINY_PPO), *keys, "runtime.executor=eager", "max_env_step=32")
    succeed("resume", "run", "max_env_step=64")
    assert json.loads(succeed("eval", "run", "--episodes", 1, "--json"))["episodes"] == 1
    obs, _ = gymnasium.make("MiniGrid-Empty-5x5-v0").reset(seed=0)
    assert ding_like.load_policy("run", faces="raw")(obs) in range(7)
    succeed("collect", "run", "--steps", 9, "--out", "log.hdf5")
    succeed("export", "run", "--faces", "wrapped", "--out", "policy.pt2")
