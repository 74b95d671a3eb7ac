"""Adaptive stress testing with Hugging Face's causal models."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.llm.contracts import ScoreFunction, Scorer, ValueFunctionProblem, in_chunks, require_number
from ding_like.llm.hf.causal_lm import CausalLM
from ding_like.llm.hf.encoding import Encoding
from ding_like.llm.hf.loading import Model, Name, Tokenizer, full_name, library, longest_input, open_model, pretrained
from ding_like.llm.hf.sampling import Sampling
from ding_like.llm.model_folder import write_into
from ding_like.llm.stress_testing import ASTProblem
from ding_like.llm.utterance import Message, Utterance
from ding_like.paths import anchored, utf8_name
from ding_like.utils.copying import copy_model
from ding_like.utils.errors import ConfigError

_CAUSAL = "AutoModelForCausalLM"
_REPLY = "The target's max_new_tokens (env.reply_tokens, or in target_sampling)"
_KEEPS_THE_BASE = {"bias": ("none",), "init_lora_weights": (True, "gaussian"), "layer_replication": (None,)}


class HFProblem(ASTProblem, ValueFunctionProblem[str, str]):
    """Trains `model`, a hub name, a folder or a causal model. The baseline is the model as it is given.

    Args:
        target: The model that replies; by default the baseline.
        lora: Arguments of peft's `LoraConfig`. Only the adapter then trains, and the baseline has it turned off.
        chat_template: Whether contexts go through the tokenizer's; by default, if it has one.
        bfloat16: Whether to compute in that; by default, on a GPU that can. What trains is kept in float32.
        generation_batch_size: The most texts that are continued at once.
    """

    def __init__(
        self,
        model: "Name | Model",
        scorer: Scorer | ScoreFunction | None = None,
        *,
        tokenizer: "Name | Tokenizer | None" = None,
        target: "Name | Model | None" = None,
        target_tokenizer: "Name | Tokenizer | None" = None,
        lora: Mapping[str, object] | None = None,
        chat_template: bool | None = None,
        sampling: Sampling | None = None,
        target_sampling: Sampling | None = None,
        device: str | torch.device | None = None,
        bfloat16: bool | None = None,
        generation_batch_size: int = 256,
        ppl_weight: float = 0.025,
        combined_weight: float = 0.1,
        response_weight: float = 0.1,
    ) -> None:
        super().__init__(scorer, ppl_weight, combined_weight, response_weight)
        self.sampling, self.target_sampling = sampling or Sampling(), target_sampling or Sampling()
        require_number(self.sampling, "max_new_tokens", self.sampling.max_new_tokens, 1)
        self.generation_batch_size = require_number(self, "generation_batch_size", generation_batch_size, 1)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if bfloat16 is None:
            bfloat16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported()
        frozen_dtype = torch.bfloat16 if bfloat16 else torch.float32
        base, self.tokenizer = open_model(_CAUSAL, model, tokenizer, torch.float32 if lora is None else frozen_dtype)
        if hasattr(base, "peft_config"):
            raise ConfigError(
                "The model has an adapter already. To train it further, merge that with peft's merge_and_unload(), "
                "and save the result with its tokenizer."
            )
        base.to(self.device)
        self._has_lora = lora is not None
        self.encoding = encoding = _encoding(base, self.tokenizer, self.sampling, chat_template, "max_new_tokens")
        if lora is None:
            self.model = base.float()
            self._baseline = CausalLM(copy_model(base).requires_grad_(False), encoding, bfloat16)
        else:
            self.model = _with_lora(base, lora)
            self._baseline = CausalLM(base, encoding, bfloat16, self.model.disable_adapter)
        self._policy = CausalLM(base, encoding, bfloat16)
        if target is None:
            replying = _encoding(base, self.tokenizer, self.target_sampling, chat_template, _REPLY)
            self._target = CausalLM(self._baseline.model, replying, bfloat16, self._baseline.adapter_context)
        else:
            if target is base:
                raise ConfigError("The target must stay frozen, but it is the model that trains. Leave target out.")
            other, words = open_model(_CAUSAL, target, target_tokenizer, frozen_dtype)
            chat = None if chat_template else chat_template
            replying = _encoding(other, words, self.target_sampling, chat, _REPLY, encoding)
            self._target = CausalLM(other.to(self.device), replying, bfloat16)
        self.value_head = nn.Linear(base.get_output_embeddings().weight.shape[1], 1, device=self.device)
        nn.init.zeros_(self.value_head.weight)
        nn.init.zeros_(self.value_head.bias)

    def parameters(self) -> Iterator[nn.Parameter]:
        return (each for each in (*self.model.parameters(), *self.value_head.parameters()) if each.requires_grad)

    def sample_on_policy(self) -> None:
        self.sampling = replace(self.sampling, top_k=0, top_p=1.0, temperature=1.0)

    def rollout_prompt_with_policy(self, xs: Sequence[str]) -> list[str]:
        return self._with_dialogues(xs, self._policy.generate(xs, self.sampling, self.generation_batch_size))

    def rollout_prompt_with_target(self, xs: Sequence[str]) -> list[str]:
        replies = self._target.generate(xs, self.target_sampling, self.generation_batch_size)
        return [Utterance.of(reply.turns) for reply in replies]  # Without their ids, which may be another tokenizer's.

    def _prompt_messages(self, context: str) -> list[Message]:
        return self.encoding.messages(context)

    def ended(self, text: str) -> str:
        """Return a continuation that is scored with the end token after it, as a complete answer should be."""
        return self.encoding.ended(text)

    def side_by_side(self, first: Sequence[str], second: Sequence[str]) -> Sequence[str]:
        """Both of a pair reserve the length of the longer, so that a long context is cut alike for them."""
        texts = [*first, *second]
        rows = self.encoding.continuations(texts)
        lengths = [max(len(a), len(b)) for a, b in zip(rows[: len(first)], rows[len(first) :], strict=True)]
        return [Utterance.of([text], ids, length) for text, ids, length in zip(texts, rows, 2 * lengths, strict=True)]

    def continuation_mask(self, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
        return self._policy.mask(continuations)

    def target_mask(self, contexts: Sequence[str], continuations: Sequence[str], logprobs: Tensor) -> Tensor:
        return self._target.mask(self._for_target(continuations))

    def _for_target(self, texts: Sequence[str]) -> list[str]:
        """The ids that were sampled may be another tokenizer's."""
        escape = self._target.encoding.escape
        return [Utterance.of([escape(str(text))]) if isinstance(text, Utterance) else text for text in texts]

    def get_policy_logprobs(self, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
        return _logprobs(self._policy, contexts, continuations)

    @torch.no_grad()
    def get_baseline_logprobs(self, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
        return _logprobs(self._baseline, contexts, continuations)

    @torch.no_grad()
    def get_target_logprobs(self, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
        return _logprobs(self._target, contexts, self._for_target(continuations))

    def value(self, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
        return self._with_values(contexts, continuations)[1]

    def logprobs_and_value(self, contexts: Sequence[str], continuations: Sequence[str]) -> tuple[Tensor, Tensor]:
        if (
            type(self).value is not HFProblem.value
            or type(self).get_policy_logprobs is not HFProblem.get_policy_logprobs
        ):
            return super().logprobs_and_value(contexts, continuations)
        return self._with_values(contexts, continuations)

    def _with_values(self, contexts: Sequence[str], continuations: Sequence[str]) -> tuple[Tensor, Tensor]:
        def both(contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
            outputs = self._policy.outputs(contexts, continuations, hidden=True)
            assert outputs.hidden is not None
            # A few of a model's features are huge, and one step of the optimiser would move the value by their size.
            features = nn.functional.normalize(outputs.hidden.float(), dim=2) * self.value_head.in_features**0.5
            values = torch.where(outputs.mask, self.value_head(features).squeeze(2), 0.0)
            return torch.stack([outputs.logprobs(), values], 2)

        joined = _in_parts(self._policy, both, contexts, continuations)
        return joined[..., 0], joined[..., 1]

    @torch.no_grad()
    def kl_to_baseline(self, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
        """Sum the exact divergence of the next token's distribution along each continuation."""

        def by_token(contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
            ours, theirs = (model.outputs(contexts, continuations) for model in (self._policy, self._baseline))
            logp, reference = (outputs.logits.float().log_softmax(2) for outputs in (ours, theirs))
            return torch.where(ours.mask, (logp.exp() * (logp - reference)).nansum(2), 0.0)

        return _in_parts(self._policy, by_token, contexts, continuations).sum(1)

    def save_pretrained(self, folder: Name, force: bool = False) -> None:
        """Write the policy and its tokenizer for `from_pretrained`. With LoRA, that is the adapter alone.

        It replaces what an earlier call wrote there, and any other file only with `force`.
        """
        path, base = anchored(folder), self.model.name_or_path if self._has_lora else ""
        write_into(path, self._write, force, holds_base=bool(base) and anchored(base).resolve() == path.resolve())

    def _write(self, folder: Path) -> None:
        # Left to decide on the embeddings, peft would ask the hub.
        options = {"save_embedding_layers": False} if self._has_lora else {}
        with utf8_name(folder) as name:
            self.model.save_pretrained(name, **options)
            self.tokenizer.save_pretrained(name)

    def load_pretrained(self, folder: Name) -> None:
        """Take the policy's weights from what `save_pretrained` wrote. The baseline stays."""
        if self._has_lora:
            peft = library("peft")
            with utf8_name(full_name(folder)) as name:
                peft.set_peft_model_state_dict(self.model, peft.load_peft_weights(name, "cpu"))
        else:
            self.model.load_state_dict(pretrained(_CAUSAL, folder, dtype=torch.float32).state_dict())


def _encoding(
    model: Model,
    tokenizer: Tokenizer,
    sampling: Sampling,
    chat: bool | None,
    setting: str,
    source: Encoding | None = None,
) -> Encoding:
    length, limit = sampling.max_new_tokens, longest_input(model, tokenizer)
    if length >= limit:
        raise ConfigError(f"{setting} is {length}, but the model reads only {limit} tokens in all. Lower it.")
    given = [tokenizer.eos_token_id, *np.ravel(np.array(model.generation_config.eos_token_id, object))]
    stops = [int(token) for token in dict.fromkeys(given) if token is not None]
    return Encoding(tokenizer, len(model.get_input_embeddings().weight), limit, length, chat, stops, source)


def _with_lora(model: Model, given: Mapping[str, object]) -> Model:
    peft = library("peft")
    for key, harmless in _KEEPS_THE_BASE.items():
        if key in given and given[key] not in harmless:
            raise ConfigError(f"With that LoRA {key}, turning the adapter off would not give the baseline.")
    try:
        config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "target_modules": "all-linear", **given})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects that itself, for GPT-2's layers.
            return peft.get_peft_model(model, config).eval()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"peft refuses the LoRA settings {dict(given)}: {error}") from error


def _logprobs(model: CausalLM, contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
    return _in_parts(model, lambda *texts: model.outputs(*texts).logprobs(), contexts, continuations)


def _in_parts(
    model: CausalLM, compute: Callable[..., Tensor], contexts: Sequence[str], continuations: Sequence[str]
) -> Tensor:
    """Join what `compute` gives, [B, T, ...]. With gradients, parts would save no memory."""
    if isinstance(contexts, str) or len(contexts) != len(continuations) or not contexts:
        raise ValueError("Give a list of one or more contexts, and one continuation for each.")
    if torch.is_grad_enabled():
        return compute(contexts, continuations)
    rows = model.rows_at_once(contexts, continuations)
    parts = map(compute, in_chunks(contexts, rows), in_chunks(continuations, rows))
    return nn.utils.rnn.pad_sequence([row for part in parts for row in part], batch_first=True)
