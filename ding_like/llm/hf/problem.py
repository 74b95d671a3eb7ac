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
    """A Hugging Face causal model to train, with its baseline (reference model), target and scorer.

    The defaults set up a stress test. To reward only the score of the answer, pass `combined_weight=1`,
    `response_weight=0`, `ppl_weight=0` and `target_sampling=Sampling(0)`.

    **Models**

    - Code that comes with a model is never run. Dropout is always off. The tokenizer needs no pad token.
    - A model that sees later tokens, such as BERT, cannot be used.
    - Some models cannot ignore padding on the left, such as RWKV and BART's decoder. They generate separately for each
      context length, which is slower.
    - A pass without gradients takes up to 16 texts, or fewer if their logits would exceed half a gigabyte.
    - With bfloat16, logits that are far from 0, as GPT-2's are, stay in float32.
    - The GPU code has not been run on a GPU. bfloat16 is tested on the CPU.

    **Tokens**

    - A context and its continuation are tokenised separately. In a pair, put the space at the start of the answer.
    - A sampled text remembers its tokens, including the end token, and is scored with exactly those.
    - A context gets the start token once, and an empty prompt becomes the start token.
    - If the tokenizer appends an end token, as BART's does, that token is left off the end of a prompt.
    - Any other special token in a prompt is read as that token, such as the end token between DialoGPT's turns.
    - If a model spells out a special token, a space is inserted after its first character. A model thus cannot forge a
      chat turn.
    - A context that leaves no room for `max_new_tokens` loses its beginning, with a warning. Both answers of a pair see
      the same part of the context. An answer that alone fills the model's window is an error at the start of a run.

    **Chat templates**

    - A prompt may already be in the template's format, wholly or partly. Only the missing parts are added.
    - An answer may begin with the assistant's header or the formatted prompt, and may end with the end token.
    - A formatted prompt must not close the assistant's turn, or have text before its first turn.
    - In a stress test, the policy sees the prompt and the replies as the user's turns. The target sees the roles
      reversed, and gets the prompt and the first action as one message.
    - A template that asks for the date gets 26 July 2024, so that runs are reproducible.

    Args:
        model: A hub name, a folder or a causal model. The baseline is this model before training.
        scorer: Rates the texts. It is not needed for training on fixed pairs.
        tokenizer: By default, the model's own.
        target: The model that replies. By default, the baseline.
        target_tokenizer: By default, the target's own.
        lora: Arguments for peft's `LoraConfig`. With them, only the adapter trains. By default, every weight trains.
        chat_template: Whether to apply the tokenizer's chat template. By default, it is applied if there is one.
        sampling: How the policy generates.
        target_sampling: How the target generates.
        device: By default, the GPU if there is one.
        bfloat16: Compute in bfloat16. By default, true on a GPU that supports it. Trained weights stay in float32.
        generation_batch_size: The most texts that are generated at once.
        ppl_weight: The reward's weight for the action's likelihood under the target. See `ASTProblem`.
        combined_weight: The reward's weight for the score of the action and the reply together.
        response_weight: The reward's weight for the score of the reply alone.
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
        """Return your text with the end token added, so that it is scored as a complete answer.

        With a chat template, the end token is the one that ends a turn. `data.append_eos` does this for a file of
        pairs.
        """
        return self.encoding.ended(text)

    def side_by_side(self, first: Sequence[str], second: Sequence[str]) -> Sequence[str]:
        """Join two lists of answers, so that both answers of a pair see the same part of a long context."""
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
        """Return each continuation's KL divergence from the baseline: the sum of its tokens' exact divergences."""

        def by_token(contexts: Sequence[str], continuations: Sequence[str]) -> Tensor:
            ours, theirs = (model.outputs(contexts, continuations) for model in (self._policy, self._baseline))
            logp, reference = (outputs.logits.float().log_softmax(2) for outputs in (ours, theirs))
            return torch.where(ours.mask, (logp.exp() * (logp - reference)).nansum(2), 0.0)

        return _in_parts(self._policy, by_token, contexts, continuations).sum(1)

    def save_pretrained(self, folder: Name, force: bool = False) -> None:
        """Save the policy and its tokenizer for `from_pretrained`. With LoRA, only the adapter's weights are saved.

        - The files of an earlier save are replaced. One that has changed since then is kept as `NAME.kept`.
        - Your own `README.md` is kept, and so is a base model in the same folder as its adapter.
        - If any other file would be replaced, the model is saved to `FOLDER.new` and an error is raised. Pass
          `force=True` to replace the file.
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
        """Load the policy's weights from a folder that `save_pretrained` wrote. The baseline does not change."""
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
            raise ConfigError(
                f"With that LoRA {key}, turning the adapter off would not give the reference model. Leave {key} out."
            )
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
