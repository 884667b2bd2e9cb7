"""The base class of language-model systems: prompt templates, tools, a retriever and sampling settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Interval

from evaltools.config import NonNegativeFloat, PositiveInt, validate_field_types
from evaltools.errors import InputError
from evaltools.systems.event_loop import run_coroutine
from evaltools.systems.prompts import Passages, PromptTemplate, RetrievedDocument
from evaltools.systems.protocol import System
from evaltools.systems.retrieval import BM25, Retriever
from evaltools.systems.runner import generate_single_output
from evaltools.tables import Row, hash_json, parse_case, to_list
from evaltools.tables.messages import get_message_text
from evaltools.text.response_formats import unwrap_schema

SCHEMA_FIELDS = ("response_format", "output_config", "text")
"""The fields of a request body in which providers take `ChatRequest.schema`."""


@dataclass(frozen=True)
class ChatRequest:
    """A provider-independent request."""

    messages: list[Row]
    tools: list[Row] | None = None
    schema: Any = None
    retrieved: list[str] | None = None
    is_schema_optional: bool = field(default=False, repr=False)
    """Whether the prompt states the format too, so that `schema` may be dropped at any point in a run."""
    schema_error: str | None = field(default=None, repr=False)
    """The server's error for this request's schema, if the request is sent again without it."""

    @property
    def output_columns(self) -> Row:
        """The columns of the outputs row that describe the request."""
        columns = {"retrieved": self.retrieved, "schema_error": self.schema_error}
        return {name: value for name, value in columns.items() if value is not None}


@dataclass(frozen=True)
class ChatSystem(System):
    """A chat model. `OpenAI`, `Anthropic` and `Local` document the parameters."""

    provider: ClassVar[str]

    model: str
    _: KW_ONLY
    prompt: str | None = None
    system_prompt: str | None = None
    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | Literal["default"] | None = None
    top_p: Annotated[float, Interval(gt=0, le=1)] | None = None
    tools: list[Any] | None = field(default=None, hash=False)
    structured: bool | Literal["auto"] | dict[str, Any] = field(default=False, hash=False)
    retriever: Retriever | None = None

    def __post_init__(self) -> None:
        validate_field_types(self, type(self).__name__)
        if not self.model.strip():
            raise InputError(f"{type(self).__name__}: model must be a model name, got {self.model!r}")
        if not self._variable_names - {"documents"}:
            raise InputError(
                "prompt uses no column, so every case would get the same request; "
                "add {{ input }} to it, or pass the text as system_prompt"
            )
        if self.retriever and "documents" not in self._variable_names:
            raise InputError("retriever is set, but prompt omits the retrieved documents; add {{ documents }} to it")

    def __call__(self, case: Row | str) -> Row:
        """Generate one output, with retries and without a run directory.

        Parameters
        ----------
        case : dict or str
            A cases row, or its `input` text.

        Returns
        -------
        dict
            An outputs row.
        """
        return run_coroutine(self.acall(case))

    async def acall(self, case: Row | str) -> Row:
        """Generate one output in async code.

        Parameters
        ----------
        case : dict or str
            A cases row, or its `input` text.

        Returns
        -------
        dict
            An outputs row.
        """
        return await generate_single_output(self, case)

    @cached_property
    def _templates(self) -> dict[str, PromptTemplate]:
        """The templates by message role."""
        templates = {"system": PromptTemplate(self.system_prompt, "system_prompt")} if self.system_prompt else {}
        has_documents = any("documents" in template.variable_names for template in templates.values())
        default_prompt = "{{ documents }}\n\n{{ input }}" if self.retriever and not has_documents else "{{ input }}"
        return templates | {"user": PromptTemplate(default_prompt if self.prompt is None else self.prompt, "prompt")}

    @cached_property
    def _variable_names(self) -> set[str]:
        return {name for template in self._templates.values() for name in template.variable_names}

    @cached_property
    def _parsed_tools(self) -> list[Row] | None:
        return parse_case({"tools": self.tools})["tools"] if self.tools else None

    @property
    def _uses_case_schema(self) -> bool:
        return self.structured in (True, "auto")

    @property
    def settings(self) -> Row:
        retriever = self.retriever
        return {
            "provider": self.provider,
            "model": self.model,
            "system_prompt": self.system_prompt,
            "prompt": self.prompt,
            "prompt_hash": hash_json([self.system_prompt, self.prompt]),
            "max_tokens": self.max_tokens,
            "temperature": None if self.temperature == "default" else self.temperature,
            "top_p": self.top_p,
            "tools": self._parsed_tools,
            "structured": self.structured,
            "retriever": retriever and type(retriever).__name__,
            "retrieval_k": retriever and retriever.k,
            "index_version": retriever and retriever.version,
        }

    @property
    def packages(self) -> tuple[str, ...]:
        return ("bm25s", "PyStemmer") if isinstance(self.retriever, BM25) else ()

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns on which a request depends.

        Parameters
        ----------
        columns : sequence of str
            The columns of the cases. Unused, because the templates name their columns.
        """
        names = (self._variable_names - {"documents"} | {"input"}) if self.retriever else self._variable_names
        return sorted(names | {"tools"} | ({"json_schema"} if self._uses_case_schema else set()))

    def validate_cases(self, cases: Sequence[Row], samples: int) -> None:
        """Raise InputError if a request cannot be rendered for every case.

        Parameters
        ----------
        cases : sequence of dict
            Cases rows without the answer key.
        samples : int
            The number of outputs per case. Above 1, `temperature` must be set.
        """
        if samples > 1 and self.temperature is None:
            raise InputError(
                f"samples={samples} requires an explicit temperature, because samples at 0 are nearly identical; "
                'set temperature=0.7 on the system, for example, or temperature="default" for the model\'s default'
            )
        if "input" in self.get_used_columns(()) and "input" not in cases[0]:
            raise InputError(
                'the cases have no "input" column; map one with columns={"your name": "input"}, '
                "or set a prompt that names the columns to send"
            )
        for template in self._templates.values():
            template.validate_columns([*cases[0], *(["documents"] if self.retriever else [])])
        # One search result serves for all cases, because retrieval may be slow or billed.
        documents = self._retrieve_documents(cases[0])
        for case in cases:
            self._render_request(case, documents)

    def build_request(self, case: Row) -> Any:
        """Retrieve documents, and render the templates into a `ChatRequest`.

        Parameters
        ----------
        case : dict
            A cases row without the answer key.
        """
        return self._render_request(case, self._retrieve_documents(case))

    def _retrieve_documents(self, case: Row) -> Passages | None:
        """Search for the last user message of `case`. Return None without a retriever."""
        if self.retriever is None:
            return None
        messages = case["input"] if isinstance(case["input"], list) else [{"role": "user", "content": case["input"]}]
        query = next((get_message_text(message) for message in reversed(messages) if message["role"] == "user"), "")
        documents = list(self.retriever.search(query))
        if not all(isinstance(document, Mapping) and {"id", "text"} <= document.keys() for document in documents):
            raise InputError('retriever.search must return a list like [{"id": ..., "text": ...}]')
        return Passages(map(RetrievedDocument, documents))

    def _render_request(self, case: Row, documents: Passages | None) -> ChatRequest:
        return ChatRequest(
            self._render_messages(case, documents),
            case.get("tools") or self._parsed_tools,
            unwrap_schema(case.get("json_schema") if self._uses_case_schema else self.structured or None),
            None if documents is None else [str(document["id"]) for document in documents],
        )

    def _render_messages(self, case: Row, documents: Passages | None) -> list[Row]:
        variables = case | ({} if documents is None else {"documents": documents})
        if case.get("context") is not None:
            variables["context"] = Passages(to_list(case["context"]))
        is_conversation = "input" in self._variable_names and isinstance(case.get("input"), list)
        messages = list(case["input"]) if is_conversation else []
        if messages:
            variables["input"] = get_message_text(messages[-1])
        texts = {role: template.render(variables, case) for role, template in self._templates.items()}
        if not messages:
            messages = [{"role": "user", "content": texts["user"]}]
        elif texts["user"] != variables["input"]:
            if messages[-1]["role"] != "user" or not isinstance(messages[-1].get("content"), str):
                raise InputError(
                    f'case "{case.get("id")}": prompt wraps the last message of input, which is not a user message '
                    "with text content; end the conversation with one, or set only system_prompt"
                )
            messages[-1] = messages[-1] | {"content": texts["user"]}
        if "system" in texts:
            case_instructions = [get_message_text(messages.pop(0))] if messages[0]["role"] == "system" else []
            messages.insert(0, {"role": "system", "content": "\n\n".join([texts["system"], *case_instructions])})
        return messages
