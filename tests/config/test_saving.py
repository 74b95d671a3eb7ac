import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from ding_like.config import load_config, save_config
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import LAST_SAVED, inline, to_plain
from ding_like.config.files.shipped import default_configs, shipped_configs
from ding_like.config.limits import MAX_VALUES
from ding_like.config.run_folder.folder import is_as_saved
from ding_like.model.layers import make_activation
from ding_like.utils import CheckpointError, ConfigError
from ding_like.utils.registry import LANGUAGE_ALGORITHMS
from tests.config.helpers import minimal, refusal, write
from tests.paths import FIXTURES


def test_a_saved_config_loads_back_equal():
    source = minimal("ppo", model={"encoder_hidden_size_list": (np.int64(8), 8)}) | {"exp_name": "1e5"}
    cfg = load_config(source, ["env.stop_value=inf", "policy.learn.learning_rate={end: 1e-7, decay: 1e6}"])
    save_config(cfg, "new/c.yaml")
    assert load_config("new/c.yaml") == cfg


def test_a_config_of_format_1_still_opens():
    cfg = load_config(FIXTURES / "config_v1.yaml")
    assert (cfg.version, cfg.env.env_id, cfg.policy.model.obs_shape, cfg.seed) == (1, "CartPole-v1", 4, 3)
    assert cfg.policy.learn.learning_rate == {"type": "linear", "start": 0.001, "end": 0.0, "decay": None}
    assert cfg.middleware[0].args == {"scale": 0.5}


TEXT = st.text(max_size=12) | st.sampled_from(["no", "None", "null", "1e5", "<<", "=", "a: b", "2024-01-31", "\x85 "])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
DATA = st.recursive(
    SCALARS,
    lambda inner: (
        (items := st.lists(inner, max_size=3)) | items.map(tuple) | st.dictionaries(SCALARS, inner, max_size=3)
    ),
)


@given(DATA)
@example({"a\xa0": ["\xa0", "no", "None"]})
def test_any_plain_data_reads_back_the_same(data):
    save_config({"data": data}, "c.yaml")
    assert repr(read_file(Path("c.yaml"))[0]["data"]) == repr(data)


def test_to_plain_gives_python_data():
    plain = to_plain({"a": (np.float32(0.5), np.bool_(True), {np.int64(1): Path("x/y")})})
    assert repr(plain) == "{'a': (0.5, True, {1: 'x/y'})}"


@pytest.mark.parametrize("kind", [nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Softplus])
def test_a_stock_activation_is_saved_as_a_name_that_models_accept(kind):
    assert to_plain(kind()) == to_plain(kind) == kind.__name__.lower()
    assert type(make_activation(to_plain(kind))) is kind


@pytest.mark.parametrize("live", [nn.LeakyReLU(0.2), nn.GELU("tanh"), nn.ELU(0.5), nn.Softplus(2, 10)])
def test_a_stock_activation_keeps_its_arguments(live):
    save_config(load_config(minimal(model={"activation": live})), "c.yaml")
    assert repr(load_config("c.yaml").policy.model.activation) == repr(live)


@pytest.mark.parametrize("call", ["(open('mark', 'w'))", "(slope=1)", "('a')", "(0.2", "(0.2).train()", "(1)(2)"])
def test_an_activations_text_is_parsed_and_never_run(call):
    assert "as in nn.LeakyReLU(0.2)" in refusal(minimal(model={"activation": f"nn.LeakyReLU{call}"}))
    assert not Path("mark").exists()


@pytest.mark.parametrize("live", [nn.PReLU(), lambda x: x, np.zeros(2)])
def test_any_other_live_object_must_be_overridden_on_loading(live):
    save_config(load_config(minimal(model={"activation": live})), "c.yaml")
    message = refusal("c.yaml")
    assert "had a live object at policy.model.activation" in message
    assert "start its script or .py config again" in message
    assert load_config("c.yaml", ["policy.model.activation=elu"]).policy.model.activation == "elu"


def test_a_failed_save_leaves_the_old_file(monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    save_config({"seed": 1}, "c.yaml")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(CheckpointError):
        save_config({"seed": 2}, "c.yaml")
    assert Path("c.yaml").read_text() == "seed: 1\n"


def test_a_file_that_could_not_be_loaded_is_not_saved_silently(caplog):
    with pytest.raises(ConfigError, match=r"\.yaml"):
        save_config({}, "c.json")
    save_config({"prices": [1] * MAX_VALUES}, "c.yaml")
    assert "cannot be loaded" in caplog.text


def test_a_users_tuples_are_kept_and_no_others_are_written():
    source = minimal(model={"encoder_hidden_size_list": (8,)}) | {"middleware": [{"use": "m:f", "args": {"at": ()}}]}
    save_config(load_config(source | {"env": {"kwargs": {"goal": (3, 0), "walls": [1]}}}), "c.yaml")
    text, cfg = Path("c.yaml").read_text(), load_config("c.yaml")
    assert "goal: !tuple [3, 0]\n" in text and text.count("!") == 2
    assert (cfg.env.kwargs, cfg.middleware[0].args) == ({"goal": (3, 0), "walls": [1]}, {"at": ()})
    assert load_config("c.yaml", ["env.kwargs.goal.1=4"]).env.kwargs.goal == (3, 4)
    assert load_config("c.yaml", ["env.kwargs.goal=!tuple [1,[2]]"]).env.kwargs.goal == (1, [2])
    assert "!tuple takes a list" in refusal(write("c.yaml", "seed: !tuple 3"))
    assert "write !tuple" in refusal(write("c.yaml", "seed: !!python/tuple [3]"))


def test_no_default_is_written_with_a_tag():
    for name in [*default_configs(), *(name for name in shipped_configs() if name.startswith(("cartpole", "bitflip")))]:
        overrides = ["policy.model.name=m", "env.prompts=p", "env.scorer=s"] * (name in LANGUAGE_ALGORITHMS)
        assert "!tuple" not in inline(load_config(name, overrides)), name


def test_a_file_that_was_read_before_is_not_shared_and_follows_its_edits():
    path = write("c.yaml", "policy: {type: dqn, nstep: 2}")
    read_file(path)[0]["policy"]["nstep"] = 9
    assert load_config(path).policy.nstep == 2
    assert load_config(write("c.yaml", "policy: {type: dqn, nstep: 3}")).policy.nstep == 3


def test_an_edit_is_noticed_whether_or_not_this_process_saved_the_file():
    save_config(load_config(minimal()), path := Path("c.yaml"))
    saved = path.read_bytes()
    for _ in range(2):
        assert is_as_saved(write(path, saved)) and not is_as_saved(write(path, saved + b"# Mine.\n"))
        LAST_SAVED.clear()
