"""Keywords whose values have another form than the config's, or that stand for several settings."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from ding_like.config.problems import show
from ding_like.config.schema import Schedule
from ding_like.config.spellings.translation import Translation, number, whole
from ding_like.config.tree import copy_tree
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict

LEARN, MODEL = "policy.learn", "policy.model"
_RATES = ("", "_actor", "_critic", "_policy", "_q", "_value")
_PROBES = 1000


def as_schedule(to: Translation, value: object) -> object:
    """Return the schedule that a function of the progress left, or the RL Zoo's "lin_3e-4", describes."""
    if isinstance(value, str) and value.startswith("lin_"):
        return {"type": "linear", "start": _parsed(value, "lin_", to.keyword), "end": 0.0}
    if not callable(value):
        return value
    what = f"What {to.keyword} returns"
    seen = [number(copy_tree(value(1 - step / _PROBES)), what, 0, 1e30) for step in range(_PROBES + 1)]
    start, end = seen[0], seen[-1]
    if min(seen) == max(seen):
        return start

    def fits(kind: Literal["linear", "cosine"], share: float) -> bool:
        schedule = Schedule(type=kind, start=start, end=end, decay=round(share * _PROBES**3))
        return all(abs(schedule.at(step * _PROBES**2) - each) <= 1e-6 * max(seen) for step, each in enumerate(seen))

    for kind in ("linear", "cosine"):
        if fits(kind, 1):
            return {"type": kind, "start": start, "end": end}
    share = (end - start) / (seen[1] - start) / _PROBES if seen[1] != start else 0  # It may reach its end early.
    if 1 / _PROBES <= share < 1 and fits("linear", share) and to.get(to.budget) is not None:
        return {"type": "linear", "start": start, "end": end, "decay": max(1, round(share * to.count(to.budget)))}
    raise ConfigError(
        f"{to.keyword} is a function that is neither linear nor a cosine over the run, so a config cannot hold it. "
        "Give dict(type='linear', start=..., end=..., decay=STEPS), whose type may also be 'cosine' or 'exp'."
    )


def _parsed(text: str, prefix: str, name: str) -> float:
    try:
        return float(text.removeprefix(prefix))
    except ValueError:
        raise ConfigError(f"{name} is {show(text)}. Put a number after {prefix}.") from None


def learning_rate(to: Translation, value: object) -> None:
    """It is the rate of the actor, the critics and the temperature, but for any that is given its own."""
    rate = as_schedule(to, value)
    if to.has(f"{LEARN}.learning_rate"):
        to.set(f"{LEARN}.learning_rate", rate)
    for suffix in (*_RATES, "_alpha") if to.get(f"{LEARN}.auto_alpha") else _RATES:
        to.suggest(f"{LEARN}.learning_rate{suffix}", rate)


def temperature(to: Translation, value: object) -> None:
    is_learned = isinstance(value, str) and value.partition("_")[0] == "auto"
    to.set(f"{LEARN}.auto_alpha", is_learned)
    if value == "auto":
        to.suggest(f"{LEARN}.alpha", 1.0)
    else:
        to.set(f"{LEARN}.alpha", _parsed(str(value), "auto_", to.keyword) if is_learned else value)


def target_entropy(to: Translation, value: object) -> None:
    to.set(f"{LEARN}.target_entropy", None if value == "auto" else value)


def iql_tau(to: Translation, value: object) -> None:
    if number(value, to.keyword, 0, 1) >= 0.5:
        raise ConfigError(
            f"tau is the share by which the targets move. For the IQL paper's tau, use expectile={value}."
        )
    to.set(f"{LEARN}.target_theta", value)


def target_noise(to: Translation, value: object) -> None:
    to.set(f"{LEARN}.noise_sigma", value)
    to.suggest(f"{LEARN}.noise", True)


def target_noise_clip(to: Translation, value: object) -> None:
    limit = number(value, to.keyword, 0, 1e30)
    to.set(f"{LEARN}.noise_range", {"min": -limit, "max": limit})


def action_noise(to: Translation, value: object) -> None:
    if type(value).__name__ == "NormalActionNoise":
        mean, sigma = (np.ravel(instance_dict(value)[name]) for name in ("_mu", "_sigma"))
        value = float(sigma[0]) if not mean.any() and (sigma == sigma[0]).all() else value
    if not (isinstance(value, int | float | str | Mapping) or type(value).__name__ == "function"):
        raise ConfigError(
            f"action_noise is {show(value)}, but the noise is Gaussian, with a mean of 0 and one standard deviation "
            "for all actions. Give that, as in action_noise=0.1."
        )
    to.set("policy.collect.noise_sigma", as_schedule(to, value))


def prioritized_replay(to: Translation, value: object) -> None:
    to.set("policy.priority", value)
    to.suggest("policy.priority_IS_weight", value)


def her(to: Translation, value: object) -> None:
    to.set("policy.other.her", {True: {}, False: None}[value] if isinstance(value, bool) else value)
    if value is not False:  # Rainbow's defaults do not go with hindsight.
        for name, plain in {"nstep": 1, "priority": False, "priority_IS_weight": False}.items():
            to.suggest(f"policy.{name}", plain)


def use_rms_prop(to: Translation, value: object) -> None:
    if value:
        to.set(f"{LEARN}.optimizer", "rmsprop")
        to.suggest(f"{LEARN}.eps", 1e-5)


def device(to: Translation, value: object) -> None:
    on_cpu = str(value) in ("cpu", "cpu:0", "False")  # d3rlpy also takes a flag, and a GPU's number.
    if not on_cpu and str(value) not in ("auto", "cuda", "cuda:0", "True", "0"):
        raise ConfigError(
            f"device should be 'cpu', 'cuda' or 'auto', but is {show(value)}. To choose among several GPUs, set "
            "CUDA_VISIBLE_DEVICES."
        )
    to.set("policy.cuda", not on_cpu)


def verbose(to: Translation, value: object) -> None:
    to.suggest("runtime.progress", bool(value))


def features_extractor(to: Translation, value: object) -> None:
    to.set(f"{MODEL}.encoder", value)
    to.suggest(f"{MODEL}.share_encoder", True)


def log_std_init(to: Translation, value: object) -> None:
    to.set(f"{MODEL}.initial_std", math.exp(number(value, to.keyword, -20, 2)))


def net_arch(to: Translation, value: object) -> None:
    """The hidden layers that follow the features, which are the flat observation unless there is an encoder."""
    encoder, head = f"{MODEL}.encoder_hidden_size_list", f"{MODEL}.head_hidden_size_list"
    keeps_encoder = to.has(f"{MODEL}.lstm_type") or to.get(f"{MODEL}.encoder") is not None
    if not to.has(head):
        actor, critic = _actor_and_critic(value)
        to.set(f"{MODEL}.actor_hidden_size_list", actor)
        to.set(f"{MODEL}.critic_hidden_size_list", critic)
        to.suggest("policy.value_hidden_size_list", critic)
        if to.has(f"{MODEL}.share_encoder") and not keeps_encoder:
            to.suggest(encoder, [])
    elif keeps_encoder or to.is_explicit(encoder):
        to.set(head, _widths(value))
    else:  # The last layer goes into the head, where it can be dueling or noisy. IQN needs one before it.
        widths = _widths(value)
        shared = max(1, len(widths) - 1)
        to.set(encoder, widths[:shared])
        to.set(head, widths[shared:])


def _actor_and_critic(value: object) -> tuple[list[int], list[int]]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], Mapping):  # Stable-Baselines3's older form.
        value = value[0]
    if not isinstance(value, Mapping):
        return _widths(value), _widths(value)
    if set(value) not in ({"pi", "vf"}, {"pi", "qf"}):
        raise ConfigError(f"net_arch is {show(value)}. Give a list of widths, or dict(pi=[...], vf=[...]), or qf=.")
    return _widths(value["pi"]), _widths(value.get("vf", value.get("qf")))


def _widths(value: object) -> list[int]:
    if not isinstance(value, list | tuple):
        raise ConfigError(f"net_arch should be a list of widths, such as [64, 64], but is {show(value)}.")
    return [whole(width, "Each width in net_arch") for width in value]
