"""Keywords that count in other units than the config: steps of each env, or env steps in place of updates."""

import math

from ding_like.config.problems import show
from ding_like.config.spellings.translation import Translation, number, whole
from ding_like.utils.errors import ConfigError

ENVS, SAMPLES, EPISODES = "env.collector_env_num", "policy.collect.n_sample", "policy.collect.n_episode"
UPDATES, EVAL_FREQ = "policy.learn.update_per_collect", "policy.eval.evaluator.eval_freq"
TARGET_FREQ, TARGET_SHARE = "policy.learn.target_update_freq", "policy.learn.target_theta"
EPOCHS, EPS = "policy.learn.epoch_per_collect", "policy.other.eps"


def steps_of_each_env(to: Translation, value: object) -> None:
    to.set(SAMPLES, whole(value, to.keyword) * to.count(ENVS))
    if to.get(EPISODES) is not None:
        to.set(EPISODES, None)


def n_steps(to: Translation, value: object) -> None:
    steps_of_each_env(to, value)
    if not to.has(EPOCHS):  # A2C takes one update from a collection.
        to.suggest("policy.learn.batch_size", to.get(SAMPLES))


def train_freq(to: Translation, value: object) -> None:
    count, unit = value if isinstance(value, list | tuple) and len(value) == 2 else (value, "step")
    if unit == "step":
        steps_of_each_env(to, count)
    elif unit == "episode":
        to.set(EPISODES, whole(count, to.keyword))
    else:
        raise ConfigError(f"train_freq counts in 'step' or 'episode', not in {show(unit)}.")


def gradient_steps(to: Translation, value: object) -> None:
    to.set(UPDATES, _steps_per_collection(to) if value == -1 else value)


def eval_freq(to: Translation, value: object) -> None:
    to.set(EVAL_FREQ, _as_updates(to, value))


def q_tau(to: Translation, value: object) -> None:
    """At 1 the target is copied. Below, its moves at each `target_update_interval` are spread over the updates."""
    share, interval = number(value, to.keyword, 0, 1), to.keywords.get("target_update_interval")
    if share == 1:
        if to.get(TARGET_FREQ) is None and interval is None:
            to.set(TARGET_FREQ, 1)
        return
    if interval is not None:
        moves = _steps_per_collection(to) / max(whole(interval, "target_update_interval"), to.count(ENVS))
        share = 1 - (1 - share) ** (moves / to.count(UPDATES))
    to.set(TARGET_SHARE, share)
    to.set(TARGET_FREQ, None)


def target_update_interval(to: Translation, value: object) -> None:
    if to.keywords.get("tau") in (None, 1):
        to.set(TARGET_FREQ, _as_updates(to, value))


def exploration_fraction(to: Translation, value: object) -> None:
    if to.get("max_env_step") is None:
        raise ConfigError(f"exploration_fraction is a share of max_env_step, which is not set. Set it, or {EPS}.decay.")
    to.set(f"{EPS}.decay", max(1, round(number(value, to.keyword, 0, 1) * to.count("max_env_step"))))
    to.suggest(f"{EPS}.type", "linear")


def _as_updates(to: Translation, env_steps: object) -> int:
    """Updates come in a burst after each collection, so an interval is a whole number of collections."""
    collections = max(1, round(whole(env_steps, to.keyword) / _steps_per_collection(to)))
    if to.has(UPDATES):
        return collections * to.count(UPDATES)
    minibatches = math.ceil(_steps_per_collection(to) / to.count("policy.learn.batch_size"))
    return collections * minibatches * (to.count(EPOCHS) if to.has(EPOCHS) else 1)


def _steps_per_collection(to: Translation) -> int:
    if to.get(EPISODES) is not None:
        raise ConfigError(
            f"{to.keyword} counts env steps, but rollouts of whole episodes have no fixed length. Collect steps, "
            f"or count updates with {EVAL_FREQ}, {UPDATES} or {TARGET_FREQ}."
        )
    steps = to.count(SAMPLES)
    if to.has("policy.learn_unroll_len"):
        steps *= to.count("policy.learn_unroll_len") + to.get("policy.burnin_step")
    elif to.has("policy.unroll_len") and to.has(UPDATES):
        steps *= to.count("policy.unroll_len")
    envs = to.count(ENVS)
    return math.ceil(steps / envs) * envs * max(1, to.get("runtime.collectors"))
