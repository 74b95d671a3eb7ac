"""Refusing sizes that cannot fit into memory, or with which one iteration would never end.

Each estimate is of the least that the run needs, so that a large job which fits is never refused.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ding_like.config.checks.network_sizes import layers_of, numbers_in
from ding_like.config.choices import keys_in
from ding_like.config.classes import find_policy
from ding_like.config.problems import Problems, show
from ding_like.config.schema import PLAIN_MANAGERS
from ding_like.config.tree import Key, dotted, key_of, lookup
from ding_like.utils.errors import ConfigError
from ding_like.utils.machine import machine_memory
from ding_like.utils.registry import ENV_TOOLS

# Each is the count of a loop that runs before the next evaluation, snapshot or look at the budget.
_MOST = {
    "runtime.threads": 4096,
    "env.collector_env_num": 10**8,
    "env.evaluator_env_num": 10**8,
    "env.n_evaluator_episode": 10**6,
    "policy.nstep": 10**5,
    "policy.collect.n_episode": 10**6,
    "policy.learn.update_per_collect": 10**6,
    "policy.learn.epoch_per_collect": 10**4,
    "policy.collect.max_new_tokens": 10**6,
    "env.reply_tokens": 10**6,
    "policy.model.lora.r": 10**5,
    "policy.plan.pred_len": 10**4,
    "policy.rollout_sim_num": 10**7,
    "policy.rollout_size": 10**8,
    "reward_model.update_per_collect": 10**6,
    **{f"ope.{method}.updates": 10**7 for method in ("fqe", "model_based")},
    **{f"ope.{method}.members": 1000 for method in ("fqe", "model_based")},
    "ope.model_based.episode_steps": 10**6,
    **{f"policy.model.{part}_num": 1000 for part in ("actor", "critic", "dynamics")},
    **{f"policy.model.{part}head_layer_num": 1000 for part in ("", "actor_", "critic_")},
}
_MOST_SINGLE_ENVS = 100_000
_LONG_COLLECTION, _MANY_EPISODES = 10**6, 10**4
_COPIES_IN_TRAINING = 6  # The weights, their gradients, Adam's two moments, and a snapshot or a target with its copy.
_BYTES_OF_AN_ENV, _BYTES_OF_A_WORKER = 4096, 5 * 10**6
_BYTES_BESIDE_OBSERVATIONS = 30
_SEQUENCE_KEYS = ("policy.unroll_len", "policy.learn_unroll_len", "policy.burnin_step")
_ROWS_FOR_EACH = ("policy.learn.num_actions", "policy.learn.sampling_n_next_states")


class Need(NamedTuple):
    key: Key
    what: str
    bytes: int


def refuse_endless(tree: Mapping[str, Any]) -> None:
    """Refuse the counts that no machine gets through. `tree` may be a part of a config."""
    problems = Problems()
    for name, most in _MOST.items():
        count, hint = _count(tree, name), ""
        if name.endswith("_env_num") and count > _MOST_SINGLE_ENVS and not _steps_as_one(tree["env"]):
            most, hint = _MOST_SINGLE_ENVS, ", or use a batched env"
        if count > most:
            problems.add(f"{name} is {count:,}, which would take too long on any machine. Give {most:,} or less{hint}.")
    problems.raise_any()


def require_room_for_weights(cfg: Mapping[str, Any]) -> None:
    """Refuse networks that this machine could not even evaluate."""
    _require_room(cfg, [Need(each.key, "the networks", 4 * each.weights) for each in layers_of(cfg)])


def require_room_to_train(cfg: Mapping[str, Any]) -> None:
    """The replay buffer is left to itself, as only it knows what a row takes."""
    _require_room(cfg, list(_needs(cfg)))
    key, rows = _collection(cfg)
    long = _MANY_EPISODES if key[-1] == "n_episode" else _LONG_COLLECTION
    if cfg["max_env_step"] and rows > max(long, 10 * cfg["max_env_step"]):
        raise ConfigError(
            f"With {dotted(key)} at {lookup(cfg, key):,}, one rollout takes {rows:,} env steps or more, "
            f"far beyond max_env_step ({cfg['max_env_step']:,}). Lower the first, or raise the second."
        )


@contextmanager
def naming_the_size(cfg: Mapping[str, Any]) -> Iterator[None]:
    """Word an allocator's refusal in the config's keys, for the sizes that lie between the estimate and the truth."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        import torch

        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        needs = sorted(_needs(cfg), key=lambda need: -need.bytes)
        keys = list(dict.fromkeys(dotted(need.key) for need in needs))[:2]
        reason = str(error).partition("\n")[0][-160:] or type(error).__name__
        raise ConfigError(f"Memory ran out ({reason}). Most of it goes to {' and '.join(keys)}.") from error


def _require_room(cfg: Mapping[str, Any], needs: list[Need]) -> None:
    total = sum(need.bytes for need in needs)
    if total > (memory := machine_memory()):
        key, what, _ = max(needs, key=lambda need: need.bytes)
        raise ConfigError(
            f"With {dotted(key)} at {show(lookup(cfg, key, 'its default'))}, {what} would take the run to at least "
            f"{total // 10**8 / 10:,} GB, but it may use {memory / 1e9:,.1f} GB of memory. Lower that setting."
        )


def _needs(cfg: Mapping[str, Any]) -> Iterator[Need]:
    layers, policy_class = list(layers_of(cfg)), find_policy(cfg)
    for layer in layers:
        yield Need(layer.key, "the networks", 4 * _COPIES_IN_TRAINING * layer.weights)
    shape = lookup(cfg, ("policy", "model", "obs_shape"), None)
    numbers = numbers_in(shape)
    row = 2 * numbers * (4 if isinstance(shape, int) else 1) + _BYTES_BESIDE_OBSERVATIONS  # An image may be bytes.
    key, collected = _collection(cfg)
    yield Need(key, "one collection", collected * row)

    # A GPU holds what a pass computes, and says at once if it cannot.
    on_host = [] if cfg["policy"]["cuda"] else [layer for layer in layers if layer.key[:2] == ("policy", "model")]
    widths = sum(layer.outputs * layer.copies for layer in on_host)
    for key, rows in _batches(cfg, policy_class.data_spec.on_policy, collected):
        yield Need(key, "one batch", rows * (row + 4 * (numbers + widths)))
    key, windows = _product(cfg, "policy.learn.batch_size", "policy.nstep")
    yield Need(key, "the windows of a batch", 16 * windows if "nstep" in cfg["policy"] else 0)
    if atoms := _count(cfg, "policy.model.num_quantiles"):  # The loss pairs each quantile with each.
        key, rows = _product(cfg, "policy.learn.batch_size", "policy.model.num_quantiles")
        yield Need(key, "the loss of a batch", 0 if cfg["policy"]["cuda"] else 12 * rows * atoms)

    manager = cfg["env"]["manager"]
    for name in ("collector_env_num", "evaluator_env_num"):
        count = cfg["env"][name]
        is_light = count > _MOST_SINGLE_ENVS or manager["type"] not in PLAIN_MANAGERS
        yield Need(("env", name), "the envs", count * (row if is_light else row + _BYTES_OF_AN_ENV))
        if manager["type"] == "subprocess" and manager["workers"]:
            workers = min(count, manager["workers"])
            yield Need(("env", "manager", "workers"), "the workers", workers * _BYTES_OF_A_WORKER)


def _collection(cfg: Mapping[str, Any]) -> tuple[Key, int]:
    """Return the env steps of the largest collection, after the key that decides them."""
    policy_class = find_policy(cfg)
    if policy_class.data_spec.offline:
        return _product(cfg, "policy.rollout_sim_num")
    sequence = [max(_SEQUENCE_KEYS, key=lambda name: _count(cfg, name))]
    if cfg["policy"]["collect"]["n_episode"]:
        usual = _product(cfg, "policy.collect.n_episode")
    else:
        usual = _product(cfg, "policy.collect.n_sample", *([] if policy_class.data_spec.on_policy else sequence))
    key, warm_up = _product(cfg, "policy.random_collect_size")
    warm_up = 0 if cfg["runtime"]["collectors"] else min(warm_up, cfg["max_env_step"] or warm_up)
    return max(usual, (key, warm_up), key=lambda pair: pair[1])


def _batches(cfg: Mapping[str, Any], on_policy: bool, collected: int) -> Iterator[tuple[Key, int]]:
    """Yield the rows that pass through the networks together, after the key that decides them."""
    sequence = max(_SEQUENCE_KEYS, key=lambda name: _count(cfg, name))
    key, rows = _product(cfg, "policy.learn.batch_size", *_ROWS_FOR_EACH, *([] if on_policy else [sequence]))
    yield key, (min(rows, collected) if on_policy else rows) // cfg["runtime"]["learners"]
    yield _product(cfg, "policy.other.her.episode_size", "policy.other.her.sample_per_episode")
    yield _product(cfg, "policy.plan.pop_size", "policy.plan.n_action_samples")
    for key in keys_in({name: cfg.get(name) for name in ("reward_model", "ope")}):
        if key[-1] in ("batch_size", "eval_size"):
            yield key, lookup(cfg, key) or 0


def _product(cfg: Mapping[str, Any], *names: str) -> tuple[Key, int]:
    """Return the key of the largest of these settings, and the product of those that are set; 0 if none is."""
    counts, product = {name: _count(cfg, name) for name in names}, 1
    for count in counts.values():
        product *= count or 1
    return key_of(max(counts, key=counts.__getitem__)), product * any(counts.values())


def _count(tree: Mapping[str, Any], name: str) -> int:
    return value if type(value := lookup(tree, key_of(name))) is int else 0


def _steps_as_one(env: Mapping[str, Any]) -> bool:
    if env["manager"]["type"] not in PLAIN_MANAGERS:
        return True
    return bool(env["env_id"] or env["type"]) and ENV_TOOLS.get("is_batched")(env)
