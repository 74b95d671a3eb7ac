"""The config of a run that trains a language model."""

from typing import Annotated, Literal

from pydantic import Field

from ding_like.config import schema
from ding_like.config.schema import BelowOne, Count, NonNegative, Number, Positive, Schedule, Section, Whole

ALGORITHM_KEYS = {
    "dpo": ("beta",),
    "ipo": ("beta",),
    "llm_ppo": ("clip_range", "vf_loss_coef", "kl_coef"),
    "grpo": ("clip_range", "kl_coef"),
}
"""The keys of `policy.learn` that go to each algorithm."""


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
    """Low-rank adapters. Null trains every weight, and keeps a copy as the reference model."""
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
    """Passes over each rollout."""
    learning_rate: Positive | Schedule = 1e-4
    """Adam's learning rate. A schedule counts updates, and moves once for each rollout."""
    grad_clip_value: Positive | None = 1.0
    """The largest norm of the gradient; null for no limit."""
    beta: Positive | None = None
    """For DPO and IPO: how closely to keep to the reference model. The algorithm's own if left out."""
    clip_range: Positive | None = None
    """For PPO and GRPO: how far the probability ratio may pay, on either side of 1. The algorithm's own if left out."""
    kl_coef: NonNegative | None = None
    """For PPO and GRPO: the weight of the KL from the reference model. The algorithm's own if left out."""
    vf_loss_coef: NonNegative | None = None
    """For PPO: the weight of the value head's loss. The algorithm's own if left out."""


class LanguageCollectConfig(Section):
    n_episode: Count = 32
    """Trees in each rollout."""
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


class LanguageEvalConfig(Section):
    evaluator: schema.EvaluatorConfig = schema.EvaluatorConfig(eval_freq=100)
    """What scores the policy during a run."""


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
    eval: LanguageEvalConfig = LanguageEvalConfig()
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
    """The model that replies in a stress test; the reference model if left out. Naming one asks for a stress test."""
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
