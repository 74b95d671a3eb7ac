"""A run with the user's encoder is rebuilt from its folder, in whatever form that was given."""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ding_like
from ding_like import recipes
from ding_like.config import load_config
from ding_like.utils import CheckpointError, ConfigError
from tests.entry.support import refused, succeed
from tests.model.own_encoders import Assorted, Body, Fourier, Scaled, first_layer

BODY = "tests.model.own_encoders:Body"
OBS = np.float32([0.3, -0.8, 2.0])
FINAL = "ckpt/final.pth.tar"
TINY = {
    "env": {"env_id": "Pendulum-v1", "collector_env_num": 1, "n_evaluator_episode": 0},
    "policy": {"type": "ppo", "collect": {"n_sample": 8}, "learn": {"batch_size": 8, "epoch_per_collect": 1}},
    "runtime": {"executor": "eager", "progress": False},
    "max_env_step": 8,
}


def config(name, *overrides, **model):
    return load_config(TINY | {"exp_name": name, "policy": TINY["policy"] | {"model": model}}, overrides)


def train(name, *overrides, **model):
    return recipes.train(config(name, *overrides, **model))


def weights(run):
    return torch.load(Path(run, FINAL))["model"]


def assert_same(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


FORMS = {
    "instance": lambda: {"encoder": Assorted(3)},
    "space": lambda: {"encoder": Scaled},
    "lambda": lambda: {"encoder": lambda obs_shape: Body(obs_shape)},
    "lambda_that_draws": lambda: {"encoder": lambda obs_shape: Fourier(obs_shape)},
    "name": lambda: {"encoder": "mlp", "encoder_kwargs": {"hidden_size_list": [3], "activation": nn.Tanh}},
    "path": lambda: {"encoder": BODY, "encoder_kwargs": {"width": 3}},
    "live_keyword": lambda: {"encoder": BODY, "encoder_kwargs": {"squash": nn.ELU}},
    "lazy": lambda: {"encoder": nn.LazyLinear(4)},
    "subclass": lambda: {"type": "tests.model.test_encoder_choice:PassesOn", "encoder": Body(3)},
}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("form", FORMS)
def test_a_moved_run_acts_resumes_and_starts_another_by_itself(form):
    model = FORMS[form]()
    train("whole", "max_env_step=16", **model)
    policy = train("first", **model)
    shutil.move("first", "moved")
    action = policy.actions.to_env(policy.exploit(OBS[None])["action"])[0]
    np.testing.assert_array_equal(ding_like.load_policy("moved")(OBS), action)
    if form != "subclass":
        train("next", "init_from=moved", "policy.learn.learning_rate=1e-30")
        succeed("resume", "next", "max_env_step=16")
        torch.testing.assert_close(weights("next"), weights("moved"))
        assert ding_like.load_policy("next")(OBS).shape == (1,)
    succeed("resume", "moved", "max_env_step=16")
    assert_same("moved", "whole")


def test_a_class_gives_the_same_weights_in_any_form():
    train("path", encoder=BODY, encoder_kwargs={"width": 3})
    train("partial", encoder=partial(Body, width=3))
    train("lambda", encoder=lambda: Body(3, 3))
    assert_same("partial", "path")
    assert_same("lambda", "path")
    assert load_config("partial/config.yaml").policy.model.encoder == BODY and not list(Path("partial").glob("*.pt"))


def test_an_instance_is_left_alone_and_the_saved_config_begins_from_its_weights():
    given = Body(3)
    before = given.layer.weight.clone()
    trained = train("a", encoder=given).model.encoder.layer.weight
    assert torch.equal(given.layer.weight, before) and not torch.equal(trained, before)
    succeed("train", "a/config.yaml", "exp_name=b")
    assert_same("a", "b")
    train("a", "runtime.resume=true", "max_env_step=16", encoder=Body(3))  # As a script that is run again does.
    for file in Path("b").glob("encoder-*.pt"):
        file.unlink()
    with pytest.raises(ConfigError, match="Keep it beside its config"):
        ding_like.load_policy("b")


def test_an_encoder_that_is_set_on_a_loaded_config_is_stored_too():
    cfg = config("a")
    cfg.policy.model.encoder = Body(3)
    recipes.train(cfg)
    assert type(ding_like.load_policy("a").policy.model.encoder) is Body


def test_a_checkpoint_alone_never_chooses_code():
    train("a", encoder=BODY)
    Path("marks_its_import.py").write_text("open('imported', 'w').close()\n")
    content = torch.load(f"a/{FINAL}")
    content["policy"]["model"]["encoder"] = "marks_its_import:Body"
    torch.save(content, "alone.pth.tar")
    with pytest.raises(CheckpointError, match=r"load_policy\(path, encoder="):
        ding_like.load_policy("alone.pth.tar")
    with pytest.raises(CheckpointError, match=r"Set policy\.model\.encoder"):
        train("b", "init_from=alone.pth.tar")
    assert "policy.model.encoder=module:Class" in refused("eval", "alone.pth.tar", "env.env_id=Pendulum-v1")
    for encoder in (Body, Body(3), BODY):
        assert ding_like.load_policy("alone.pth.tar", encoder=encoder)(OBS) == ding_like.load_policy("a")(OBS)
    train("c", "init_from=alone.pth.tar", encoder=Body)
    assert not Path("imported").exists()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("is_built", [False, True])
def test_a_notebooks_class_loads_there_and_can_be_named_elsewhere(monkeypatch, is_built):
    kind = type("InCell", (Body,), {"__module__": "__main__"})
    with monkeypatch.context() as notebook:
        notebook.setattr(sys.modules["__main__"], "InCell", kind, raising=False)
        train("a", encoder=kind(3) if is_built else kind)
        action = ding_like.load_policy("a")(OBS)
    with pytest.raises(ConfigError, match=r"script, notebook.*load_policy\(path, encoder="):
        ding_like.load_policy("a")
    assert ding_like.load_policy("a", encoder=Body)(OBS) == action
    succeed("resume", "a", "max_env_step=16", f"policy.model.encoder={BODY}")
    assert type(ding_like.load_policy("a").policy.model.encoder) is Body


def test_an_encoder_that_cannot_be_stored_trains_and_says_so(caplog):
    class Local(Body):
        pass

    train("a", encoder=Local)
    assert caplog.text.count("defined inside a function") == 1
    train("a", "runtime.resume=true", "max_env_step=16", encoder=Local)
    with pytest.raises(CheckpointError, match="encoder="):
        ding_like.load_policy("a")
    assert "could not be stored" in refused("resume", "a")
    assert ding_like.load_policy("a", encoder=Local)(OBS).shape == (1,)


def test_an_encoder_that_is_cut_from_a_large_network_loads():
    train("a", encoder=first_layer)
    assert ding_like.load_policy("a")(OBS).shape == (1,)


def test_widths_that_the_encoder_replaces_are_refused():
    with pytest.raises(ConfigError, match="encoder takes the place"):
        train("a", "policy.model.encoder_hidden_size_list=[4]", encoder=Body)


def test_a_stored_encoder_of_format_1_opens():
    stored = next((Path(__file__).parents[1] / "fixtures" / "encoder_v1").glob("*.pt"))
    encoder = config("a", f"policy.model.encoder={stored}").policy.model.encoder.source
    assert encoder(torch.tensor([[1.0, 2.0, 3.0]])).tolist() == [[6.5, 0.0]]
