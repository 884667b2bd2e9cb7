"""A local causal language model with its tokenizer and chat template."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from evaltools.errors import InputError
from evaltools.models.decoding import SamplingConfig, TokenizedPrompt, decode_prompts
from evaltools.models.loading import PinnedModel, load_config, load_model, load_tokenizer
from evaltools.models.response_parsing import find_response_template, parse_completion
from evaltools.tables import Row, to_list


@dataclass(frozen=True)
class CausalModel:
    """The tokenizer and the weights each load when first needed."""

    pinned_model: PinnedModel
    device: str
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = load_tokenizer(self.pinned_model)
        # A template ignores a variable that it does not use, so a misspelled one would have no effect.
        for name in self.chat_template_kwargs:
            if not re.search(rf"\b{re.escape(name)}\b", str(tokenizer.chat_template or "")):
                raise InputError(
                    f"the chat template of {self.pinned_model.name} does not use {name}; "
                    "remove it from chat_template_kwargs"
                )
        return tokenizer

    @cached_property
    def response_template(self) -> Row | None:
        return find_response_template(self.tokenizer, load_config(self.pinned_model))

    @cached_property
    def network(self) -> Any:
        return load_model(self.pinned_model, "AutoModelForCausalLM", self.device)

    @property
    def context_length(self) -> int | None:
        """The maximum number of tokens in a prompt and its completion together."""
        return getattr(self.network.config.get_text_config(), "max_position_embeddings", None)

    def encode_messages(self, messages: Sequence[Row], tools: Sequence[Row] | None = None) -> list[int]:
        return self.encode_prompts([self.render_messages(messages, tools)])[0]

    def encode_prompts(self, prompts: list[str]) -> list[list[int]]:
        """Tokenize results of `render_messages` in one call. A chat template writes its own special tokens."""
        if not prompts:
            return []
        return list(
            self.tokenizer(prompts, add_special_tokens=not self.tokenizer.chat_template, verbose=False)["input_ids"]
        )

    def render_messages(self, messages: Sequence[Row], tools: Sequence[Row] | None = None) -> str:
        """Return the text up to the start of the completion. A base model gets the contents without a template."""
        if not all(isinstance(message.get("content") or "", str) for message in messages):
            raise InputError(f"{self.pinned_model.name} reads text only; give each message's content as text")
        if tools and "tools" not in str(self.tokenizer.chat_template):
            raise InputError(
                f"{self.pinned_model.name} cannot be given tools, as its chat template does not support them; "
                "choose another model"
            )
        if tools and "tool_calls" not in (self.response_template or {}).get("fields", ()):
            raise InputError(
                f"{self.pinned_model.name} cannot be given tools, as its tokenizer has no response_template with which "
                "to parse its tool calls; serve it with vLLM or llama.cpp, and use OpenAI(base_url=...)"
            )
        if not self.tokenizer.chat_template:
            return "\n\n".join(message.get("content") or "" for message in messages)
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    list(messages),
                    tools=_wrap_tools(tools),
                    add_generation_prompt=True,
                    tokenize=False,
                    **self.chat_template_kwargs,
                )
            )
        except TemplateError as error:
            raise InputError(f"the chat template of {self.pinned_model.name} refuses these messages: {error}") from None

    def generate_completions(
        self, prompts: Sequence[TokenizedPrompt], sampling: SamplingConfig, should_continue: Callable[[], bool]
    ) -> list[Row]:
        """Return an outputs row for each prompt, stopping early once `should_continue()` is false."""
        eos_token_ids = {*to_list(self.network.generation_config.eos_token_id), self.tokenizer.eos_token_id}
        rows = []
        for prompt, new_tokens in zip(
            prompts, decode_prompts(self.network, prompts, eos_token_ids, sampling, should_continue), strict=True
        ):
            has_eos = bool(new_tokens) and new_tokens[-1] in eos_token_ids
            rows.append(
                {
                    **self._decode_completion(prompt, new_tokens, has_eos),
                    "status": "ok" if has_eos else "truncated",
                    "finish_reason": "stop" if has_eos else "length",
                    "input_tokens": len(prompt.tokens),
                    "output_tokens": len(new_tokens),
                }
            )
        return rows

    def _decode_completion(self, prompt: TokenizedPrompt, tokens: list[int], has_eos: bool) -> Row:
        """Return `output`, and any `reasoning` and `tool_calls`. A completion that does not parse is kept as text."""
        text_tokens = tokens[:-1] if has_eos else tokens
        if template := self.response_template:
            # Some templates close a tool call with the EOS token. In the others it would become text.
            is_eos_delimiter = self.tokenizer.decode(tokens[-1:]) in str(template["fields"]).replace("\\", "")
            parsed_tokens = tokens if is_eos_delimiter else text_tokens
            if row := parse_completion(
                self.tokenizer, template, prompt.tokens, parsed_tokens, _wrap_tools(prompt.tools)
            ):
                return row
        # Special tokens stay: some models mark reasoning and tool calls with them.
        return {"output": self.tokenizer.decode(text_tokens)}


def _wrap_tools(tools: Sequence[Row] | None) -> list[Row] | None:
    return [{"type": "function", "function": tool} for tool in tools] if tools else None
