"""Runs that train a language model."""

from collections.abc import Mapping, Sequence

from ding_like import paths
from ding_like.config.checks.section import validate_section
from ding_like.config.checks.sizes import refuse_endless
from ding_like.config.files.overrides import open_schedules, parse_overrides
from ding_like.config.files.sources import Given
from ding_like.config.keys import SchemaKeys
from ding_like.config.kinds.base import RunKind, anchored
from ding_like.config.problems import Problems
from ding_like.config.run_folder.finding import run_config
from ding_like.config.run_folder.folder import default_folder
from ding_like.config.schema import Schedule
from ding_like.config.schema.language import (
    ALGORITHM_KEYS,
    LanguageLearnConfig,
    LanguagePolicyConfig,
    LanguageRunConfig,
)
from ding_like.config.tree import CompleteConfig, ConfigTree, copy_tree, dotted, lookup, merge, put

_REWARD_DEFAULTS = {
    "tree_width": (4, 2),
    "tree_depth": (1, 3),
    "combined_weight": (1.0, 0.1),
    "reply_tokens": (0, 32),
    "ppl_weight": (0.0, 0.025),
    "response_weight": (0.0, 0.1),
}
"""Of keys under `env`: where the scorer's verdict is the reward, and in a stress test."""
_MOST_NODES = 1_000_000
_PATHS = (
    *(("env", key) for key in ("prompts", "eval_prompts", "scorer", "target")),
    *(("data", "path"), ("policy", "model", "name")),
)


class Language(RunKind):
    recipe = "ding_like.recipes.language.recipe:LanguageRecipe"
    Config = LanguageRunConfig
    has_policy = False

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        return isinstance(name := lookup(tree, ("policy", "type")), str) and name in ALGORITHM_KEYS

    @classmethod
    def load(cls, given: Given, overrides: Sequence[str], problems: Problems) -> CompleteConfig:
        """No model is opened, and no data is read."""
        keys = SchemaKeys(LanguagePolicyConfig, run_schema=LanguageRunConfig)
        base, layer = given.main, parse_overrides(overrides, keys.text)
        open_schedules(base, layer, {"policy": {"learn": copy_tree(LanguageLearnConfig())}}, keys.schedules)
        tree = merge(base, layer)
        if lookup(tree, ("policy", "model"), None) is None:
            put(tree, ("policy", "model"), {})  # So that the error names the key.
        run = validate_section(LanguageRunConfig, tree, (), keys, problems)
        if run is not None:
            cfg = CompleteConfig(copy_tree(run))
            for key in _PATHS:
                put(cfg, key, anchored(lookup(cfg, key)))
            if "exp_name" not in tree and given.name is not None:
                cfg.exp_name = default_folder(given.name, cfg.seed)
            _fill_reward(cfg)
            _check_algorithm(run, problems)
            _check_source(cfg, problems)
        problems.raise_any()
        refuse_endless(cfg)
        return cfg


def changed_split(saved: Mapping[str, object], now: Mapping[str, object]) -> str | None:
    """Return a key by which a run's config `now` would hold out other prompts than its `saved` one did."""
    if not Language.matches(now) or lookup(now, ("env", "eval_prompts"), None) is not None:
        return None
    keys = (("env", name) for name in ("eval_prompts", "holdout", "n_evaluator_episode"))
    return next((dotted(key) for key in keys if lookup(saved, key) != lookup(now, key)), None)


def _fill_reward(cfg: ConfigTree) -> None:
    """What a resume leaves out stays as the run had it, whatever the default."""
    env, saved = cfg.env, run_config(paths.anchored(cfg.exp_name)) if cfg.runtime.resume else {}
    is_stress_test = any(env[key] for key in ("target", "reply_tokens", "ppl_weight", "response_weight"))
    for key, defaults in _REWARD_DEFAULTS.items():
        if env[key] is None:
            env[key] = lookup(saved, ("env", key), defaults[is_stress_test])


def keep_stored_reading(cfg: ConfigTree, saved: Mapping[str, object]) -> None:
    """A run whose config.yaml lacks these keys read no key beside the prompt, and gave its scorer the answer alone."""
    if lookup(saved, ("data", "ignore_keys"), None) is None:
        cfg.data.ignore_keys = cfg.data.ignore_keys or ["*"]
        if cfg.env.scorer == lookup(saved, ("env", "scorer")) and is_classifier(cfg.env.scorer):
            cfg.env.scorer_reads = cfg.env.scorer_reads or "text"


def is_classifier(scorer: str | None) -> bool:
    return scorer is not None and (":" not in scorer or paths.anchored(scorer).exists())


def _check_algorithm(run: LanguageRunConfig, problems: Problems) -> None:
    kind, learn, collect = run.policy.type, run.policy.learn, run.policy.collect
    for key in sorted({key for keys in ALGORITHM_KEYS.values() for key in keys} - {*ALGORITHM_KEYS[kind]}):
        if getattr(learn, key) is not None:
            problems.add(f"{kind} has no policy.learn.{key}. Set it to null.")
    for key, neutral in (("top_p", 1), ("top_k", 0), ("temperature", 1)):
        if kind in ("llm_ppo", "grpo") and getattr(collect, key) not in (None, neutral):
            problems.add(f"{kind} learns from the model's own distribution. Set policy.collect.{key} to null.")
    rate = learn.learning_rate
    if isinstance(rate, Schedule) and rate.decay is None and run.max_train_iter is None:
        problems.add("policy.learn.learning_rate is a schedule with no length. Set its decay, or max_train_iter.")


def _check_source(run: ConfigTree, problems: Problems) -> None:
    env, kind = run.env, run.policy.type
    if (env.prompts is None) == (run.data.path is None):
        problems.add(
            "Set either env.prompts, to learn from a scorer, or data.path, to learn from pairs; null the other."
        )
    elif run.data.path is not None:
        if kind not in ("dpo", "ipo"):
            problems.add(f"Only dpo and ipo learn from the pairs of data.path, not {kind}.")
        if run.max_env_step is not None:
            problems.add("A run on pairs takes no env steps, so max_env_step would never end it. Set max_train_iter.")
        if env.eval_prompts is not None and env.scorer is None:
            problems.add("env.eval_prompts needs an env.scorer to judge the texts.")
    else:
        if env.scorer is None:
            problems.add("env.scorer is missing. Name a classifier, or a function of texts as module:name.")
        if env.tree_width < 2 and kind != "llm_ppo":
            problems.add(f"{kind} compares siblings, so env.tree_width must be 2 or more.")
        if run.policy.collect.n_episode * env.tree_width**env.tree_depth > _MOST_NODES:
            problems.add(f"A rollout would have over {_MOST_NODES:,} nodes. Lower env.tree_depth or env.tree_width.")
        if not (env.ppl_weight or env.combined_weight or (env.response_weight and env.reply_tokens)):
            problems.add("Every reward would be the same. Set env.combined_weight.")
