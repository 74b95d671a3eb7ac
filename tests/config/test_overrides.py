import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ding_like.config import load_config
from ding_like.config.algorithms.ppo import PPOConfig
from ding_like.config.keys import SchemaKeys
from ding_like.config.tree import dotted
from ding_like.utils import ConfigError
from tests.config.helpers import minimal, refusal


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("false", False),
        ("False", False),
        ("no", False),
        ("1e5", 100000.0),
        ("-3", -3),
        ("[64,64]", [64, 64]),
        ("{start: 1e-3, end: 0}", {"start": 0.001, "end": 0}),
        ("null", None),
        ("None", None),
        ("'12'", "12"),
        ("''", ""),
        ("#ff0000", "#ff0000"),
        ("a: b=c", "a: b=c"),
        ("*.csv", "*.csv"),
        (r"C:\data\new", r"C:\data\new"),
    ],
)
def test_values_are_read_as_yaml(text, value):
    found = load_config(minimal(), [f"env.kwargs.x={text}"]).env.kwargs.x
    assert found == value
    assert isinstance(found, type(value))


@pytest.mark.parametrize("text", ["123", "1e5", "false", "1.10", "[a]", "runs/a #2", "lr=0.1", "my_module:MyEnv"])
def test_text_settings_stay_text(text):
    assert load_config(minimal(), [f"exp_name={text}"]).exp_name == text


def test_the_override_false_is_the_boolean():
    assert load_config(minimal(cuda=True), ["policy.cuda=false"]).policy.cuda is False


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["seed=1", "seed=1"], "give 'seed' twice"),
        (["policy.learn={batch_size: 8}", "policy.learn.batch_size=4"], "give 'policy.learn.batch_size' twice"),
        (["env.kwargs.a=1", "env.kwargs.a.b=2"], "give 'env.kwargs.a' twice"),
        (["seed"], "should be key=value"),
        (["policy..cuda=true"], "should be key=value"),
        (["seed="], "has no value"),
        (["env.kwargs.a=[1,"], "The override 'env.kwargs.a=[1,'"),
        (["seed.a=1"], "seed should be a whole number"),
        (["a." * 40 + "a=1"], "32 levels"),
    ],
)
def test_bad_overrides_are_refused(overrides, words):
    assert words in refusal(minimal(), *overrides)


@pytest.mark.parametrize(
    ("configured", "override", "expected"),
    [
        ({"learning_rate": 0.01}, ".end=0", (0.01, 0.0)),
        ({}, ".start=0.5", (0.5, 1e-3)),
        ({"learning_rate": 0.01}, "={start: 0.2, end: 0.1}", (0.2, 0.1)),
        ({"learning_rate": {"start": 0.3, "end": 0.1}}, ".start=0.2", (0.2, 0.1)),
    ],
)
def test_overrides_reach_into_a_rate(configured, override, expected):
    cfg = load_config(minimal("ppo", learn=configured), ["max_env_step=10", f"policy.learn.learning_rate{override}"])
    assert (cfg.policy.learn.learning_rate.start, cfg.policy.learn.learning_rate.end) == expected


def test_a_number_replaces_a_schedule():
    source = minimal("ppo", learn={"learning_rate": {"start": 1, "end": 0}})
    assert load_config(source, ["policy.learn.learning_rate=0.5"]).policy.learn.learning_rate == 0.5


def test_mappings_merge_and_an_empty_one_clears():
    source = minimal() | {"env": {"kwargs": {"a": 1, "pay": {0: 5, 1: 6}}}}
    assert load_config(source, ["env.kwargs.pay.0=7"]).env.kwargs == {"a": 1, "pay": {0: 7, 1: 6}}
    assert load_config(source, ["env.kwargs={}"]).env.kwargs == {}


def test_a_number_reaches_into_a_list():
    source = minimal() | {"middleware": [{"use": "m:a"}, {"use": "m:b", "args": {"x": 1, "y": 2}}]}
    first, second = load_config(source, ["middleware.1.args.x=3", "middleware.1.name=5"]).middleware
    assert (first.args, second.args, second.name) == ({}, {"x": 3, "y": 2}, "5")
    assert "no middleware.2: the list has 2 entries" in refusal(source, "middleware.2.name=c")


@given(st.floats(allow_nan=False) | st.integers() | st.booleans() | st.lists(st.integers(), max_size=3))
def test_a_python_value_survives_being_typed(value):
    if value not in (float("inf"), float("-inf")):
        found = load_config(minimal(), [f"env.kwargs.x={value!r}"]).env.kwargs.x
        assert (found, type(found)) == (value, type(value))


# These keys would import modules or build envs with made-up names.
KEYS = [dotted(key) for key in SchemaKeys(PPOConfig).all if key[-1] not in ("import_names", "env_id")]
VALUES = st.sampled_from(["null", "[]", "{}", "{a: 1}", "{1: 2}", "[[1]]", "1", "-1", ".nan", "1e400", "true", "x"])


@given(st.lists(st.tuples(st.sampled_from(KEYS), VALUES | st.text("[]{},: '\"&*!1e", max_size=6)), max_size=2))
def test_any_override_is_refused_or_gives_a_config_that_is_stable(pairs):
    cfg = None
    with contextlib.suppress(ConfigError):
        cfg = load_config(minimal("ppo"), [f"{key}={value}" for key, value in pairs])
    assert cfg is None or repr(load_config(cfg)) == repr(cfg)
