"""The config of a run that trains a language model."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from ding_like import paths
from ding_like.config import schema
from ding_like.config.folder import default_folder
from ding_like.config.keys import SchemaKeys
from ding_like.config.offline import anchored
from ding_like.config.overrides import open_schedules, parse_overrides
from ding_like.config.problems import Problems
from ding_like.config.run_files import run_config
from ding_like.config.schema import BelowOne, Count, NonNegative, Number, Positive, Schedule, Section, Whole
from ding_like.config.sections import validate_section
from ding_like.config.sources import Given
from ding_like.config.tree import CompleteConfig, copy_tree, dotted, lookup, merge, put

ALGORITHM_KEYS = {
    "dpo": ("beta",),
    "ipo": ("beta",),
    "llm_ppo": ("clip_range", "vf_loss_coef", "kl_coef"),
    "grpo": ("clip_range", "kl_coef"),
}
"""The keys of `policy.learn` that go to each algorithm."""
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


class LoraConfig(Section):
    r: Count = 8
    """The rank of each adapter."""
    lora_alpha: Positive = 16.0
    """An adapter's output is scaled by this over `r`."""
    target_modules: str | list[str] = "all-linear"
    """The layers that get an adapter. For Mamba, peft needs a list such as `[in_proj]`."""


class LanguageModelConfig(Section):
    name: str
    """A causal model's name on the hub, or its folder."""
    lora: LoraConfig | None = LoraConfig()
    """Low-rank adapters. Null trains every weight, beside a copy as the baseline."""
    chat_template: bool | None = None
    """Whether contexts go through the tokenizer's chat template. If left out, they do if it has one."""
    bfloat16: bool | None = None
    """Compute in bfloat16; what trains stays in float32. If left out, on a GPU that has it."""


class LanguageLearnConfig(Section):
    batch_size: Count = 16
    """The pairs, or nodes, of one update."""
    micro_batch_size: Count | None = None
    """Accumulate gradients over parts with so many pairs or nodes. The update is the same."""
    epoch_per_collect: Count = 1
    """Passes over each collection."""
    learning_rate: Positive | Schedule = 1e-4
    """Adam's learning rate. A schedule counts updates, and moves once for each collection."""
    grad_clip_value: Positive | None = 1.0
    """The largest norm of the gradient; null for no limit."""
    beta: Positive | None = None
    """For DPO and IPO: how closely to keep to the baseline. The algorithm's own if left out."""
    clip_range: Positive | None = None
    """For PPO and GRPO: how far the probability ratio may pay, on either side of 1. The algorithm's own if left out."""
    kl_coef: NonNegative | None = None
    """For PPO and GRPO: the weight of the KL from the baseline. The algorithm's own if left out."""
    vf_loss_coef: NonNegative | None = None
    """For PPO: the weight of the value head's loss. The algorithm's own if left out."""


class LanguageCollectConfig(Section):
    n_episode: Count = 32
    """Trees in each collection."""
    max_new_tokens: Count = 32
    """The most tokens in one of the policy's texts."""
    top_p: Annotated[Positive, Field(le=1)] | None = None
    """Sample among the likeliest tokens that hold this share of the probability; 0.9 if left out. Not for PPO or
    GRPO."""
    top_k: Whole | None = None
    """Sample among so many of the likeliest tokens, or all with 0; 50 if left out. Not for PPO or GRPO."""
    temperature: Positive | None = None
    """Divides the logits before sampling; 1 if left out. Not for PPO or GRPO."""
    generation_batch_size: Count = 256
    """The most texts that are continued at once."""


class LanguagePolicyConfig(Section):
    type: Literal["dpo", "ipo", "llm_ppo", "grpo"]
    """The algorithm."""
    cuda: bool = True
    """Train on the GPU if there is one."""
    model: LanguageModelConfig
    """The language model."""
    learn: LanguageLearnConfig = LanguageLearnConfig()
    """How the networks are updated."""
    collect: LanguageCollectConfig = LanguageCollectConfig()
    """How texts are generated."""
    eval: schema.EvalConfig = schema.EvalConfig(evaluator=schema.EvaluatorConfig(eval_freq=100))
    """How the model is evaluated."""


class TextEnvConfig(Section):
    prompts: str | None = None
    """A file of prompts to learn from."""
    eval_prompts: str | None = None
    """A file of prompts to evaluate on, in place of held-out ones."""
    n_evaluator_episode: Whole = 64
    """The most prompts or pairs that are held out for evaluation; 0 turns that off."""
    holdout: BelowOne = 0.1
    """The largest share of the prompts that is held out."""
    scorer: str | None = None
    """A classifier's name or folder, or the import path of a function or a Scorer."""
    scorer_label: str | None = None
    """The classifier's label that counts as the score."""
    scorer_reads: Literal["text", "pair", "chat"] | None = None
    """What the classifier is given: the answer alone, the prompt and the answer as two texts, or both under its chat
    template. If left out, `text` for one with several labels, and `chat` for a reward model with a template."""
    tree_width: Count | None = None
    """Texts that the policy writes after each context; 4 if left out, or 2 in a stress test."""
    tree_depth: Annotated[Count, Field(le=64)] | None = None
    """Turns in a tree; 1 if left out, or 3 in a stress test."""
    combined_weight: Number | None = None
    """The reward's weight for the score of the policy's text, with any reply; 1 if left out, or 0.1 in a stress
    test."""
    target: str | None = None
    """The model that replies in a stress test; the baseline if left out. Naming one asks for a stress test."""
    reply_tokens: Whole | None = None
    """The most tokens in a reply. Above 0, it asks for a stress test, in which it is 32 if left out."""
    ppl_weight: Number | None = None
    """The reward's weight for the geometric mean of the target's probabilities of the policy's tokens. Unless 0, it
    asks for a stress test, in which it is 0.025 if left out."""
    response_weight: Number | None = None
    """The reward's weight for the score of the reply alone. Unless 0, it asks for a stress test, in which it is 0.1 if
    left out."""


class PairsConfig(Section):
    path: str | None = None
    """For DPO and IPO, a file of fixed pairs, in place of `env.prompts`."""
    append_eos: bool = True
    """Score each answer with the end token after it."""
    ignore_keys: list[str] = Field(default_factory=list)
    """Keys of the files of pairs or prompts whose text the model is not to see; "*" stands for all but `prompt`,
    `chosen` and `rejected`."""


class LanguageRunConfig(schema.BaseRunConfig):
    env: TextEnvConfig = TextEnvConfig()
    """The prompts, and what rewards the texts."""
    data: PairsConfig = PairsConfig()
    """Fixed pairs of a better and a worse answer."""
    policy: LanguagePolicyConfig
    """The algorithm and its model."""


def is_language_run(cfg: Any) -> bool:
    kind = lookup(cfg, ("policy", "type"), None)
    return isinstance(kind, str) and kind in ALGORITHM_KEYS


def changed_split(saved: Any, now: Any) -> str | None:
    """Return a key by which a run's config `now` would hold out other prompts than its `saved` one did."""
    if not is_language_run(now) or lookup(now, ("env", "eval_prompts"), None) is not None:
        return None
    keys = (("env", name) for name in ("eval_prompts", "holdout", "n_evaluator_episode"))
    return next((dotted(key) for key in keys if lookup(saved, key) != lookup(now, key)), None)


def assemble_language(given: Given, overrides: Sequence[str], problems: Problems) -> CompleteConfig:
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
    return cfg


def _fill_reward(cfg: Any) -> None:
    """What a resume leaves out stays as the run had it, whatever the default."""
    env, saved = cfg.env, run_config(paths.anchored(cfg.exp_name)) if cfg.runtime.resume else {}
    is_stress_test = any(env[key] for key in ("target", "reply_tokens", "ppl_weight", "response_weight"))
    for key, defaults in _REWARD_DEFAULTS.items():
        if env[key] is None:
            env[key] = lookup(saved, ("env", key), defaults[is_stress_test])


def keep_stored_reading(cfg: Any, saved: Any) -> None:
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


def _check_source(run: Any, problems: Problems) -> None:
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
            problems.add(f"A collection would have over {_MOST_NODES:,} nodes. Lower env.tree_depth or env.tree_width.")
        if not (env.ppl_weight or env.combined_weight or (env.response_weight and env.reply_tokens)):
            problems.add("Every reward would be the same. Set env.combined_weight.")
