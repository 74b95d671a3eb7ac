from pathlib import Path

import pytest

from ding_like.config import load_config
from ding_like.tools.experiments.records import settings_of
from ding_like.tools.experiments.space import Range, fit_space, grid_of, overrides_of, read_space
from ding_like.utils import ConfigError
from tests.entry.support import TINY_PPO


def fitted(text, name="space.yaml"):
    (path := Path(name)).write_text(text)
    return fit_space(read_space(path), lambda more: settings_of(load_config(TINY_PPO, more)), path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "policy.learn.learning_rate: {low: 1e-4, high: 1e-2, log: yes}"),
        ("a.yaml", "policy:\n  learn.learning_rate:\n    low: 0.0001\n    high: 0.01\n    log: true"),
        ("a.toml", "policy.learn.learning_rate = {low = 1e-4, high = 1e-2, log = true}"),
        ("a.json", '{"policy.learn.learning_rate": {"low": 1e-4, "high": "1e-2", "log": true}}'),
    ],
)
def test_every_spelling_gives_the_same_range(name, text):
    assert fitted(text, name) == {"policy.learn.learning_rate": Range(1e-4, 1e-2, True, None, False)}


def test_the_config_and_not_the_spelling_decides_which_ranges_are_whole():
    space = fitted("policy.learn.entropy_weight: {low: 0, high: 1}\npolicy.collect.n_sample: {low: 1e2, high: 1e3}")
    assert [each.whole for each in space.values()] == [False, True]


def test_choices_reach_the_config_as_they_were_written():
    space = fitted("policy.model.encoder_hidden_size_list: [[4], [4, 6]]\npolicy.learn.grad_clip_value: [1e-5, null]")
    points = [{key: choices[index] for key, choices in space.items()} for index in (0, 1)]
    first, second = (load_config(TINY_PPO, overrides_of(point)).policy for point in points)
    assert (first.learn.grad_clip_value, second.learn.grad_clip_value) == (1e-5, None)
    assert second.model.encoder_hidden_size_list == [4, 6]


def test_a_small_space_has_a_grid():
    space = {"a": Range(0.1, 0.4, False, 0.1, False), "b": ["1", "2"]}
    assert grid_of(space, 8) == [[0.1, 0.2, 0.3, 0.4], ["1", "2"]] and grid_of(space, 7) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "should hold config keys"),
        ("policy.learn.batch_size: 64", "is 64. Give a list"),
        ("policy.learn.batch_size: {min: 1, max: 2}", "has 'min', but a range takes only"),
        ("policy.learn.batch_size: {low: 1}", "batch_size.high: Field required"),
        ("policy.learn.batch_size: {low: 9, high: 1}", "low is not below high"),
        ("policy.learn.batch_size: {low: 0, high: 9, log: true}", "above 0"),
        ("policy.learn.batch_size: {low: 1, high: 9, step: 3}", "whole number of steps"),
        ("policy.learn.batch_size: {low: 1, high: 9, step: 0.5}", "takes whole numbers"),
        ("policy.learn.batch_sise: [8, 16]", "Did you mean 'policy.learn.batch_size'"),
        ("policy.discount_factor: {low: 0.9, high: 1.1}", "with policy.discount_factor=1.1"),
        ("policy.discount_factor: [0,9, 0,99]", "decimals take a point"),
        ("policy.discount_factor: [1, 1.0]", "the run is the same"),
        ("policy.discount_factor: [1]\npolicy: {discount_factor: [0]}", "given twice"),
        ("seed: [1, 2]", "cannot be searched"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(text, words):
    with pytest.raises(ConfigError, match=words):
        fitted(text)


def test_a_choice_may_be_a_tuple():
    space = fitted("middleware: [[{use: 'm:f', args: {at: !tuple [3, 0]}}], [{use: 'm:f', args: {at: [3, 0]}}]]")
    loaded = (load_config(TINY_PPO, overrides_of({"middleware": choice})) for choice in space["middleware"])
    assert [cfg.middleware[0].args.at for cfg in loaded] == [(3, 0), [3, 0]]
