"""Judge backends: systems that receive a judge's prompt, with the settings that enter its version."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from evaltools.fingerprint import JUDGE_POLICY, describe_value
from evaltools.judges import prompts
from evaltools.judges.criteria import Criterion
from evaltools.systems.chat import ChatRequest, ChatSystem
from evaltools.systems.function import FunctionSystem
from evaltools.systems.protocol import ConcurrencyConfig, Session, System
from evaltools.tables import Row, hash_json


class JudgeBackend(System):
    """A system that receives a prompt as the case's `input`, and outputs JSON with a rationale and a label."""

    accepts_attachments: ClassVar[bool] = False
    """Whether `input` may be a message with images, audio or files beside the prompt."""

    @abstractmethod
    def render_prompt(self, item: Row) -> str: ...

    @property
    def version_settings(self) -> Row:
        """The settings that are hashed into the judge's version."""
        return self.settings

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return ["input"]

    def validate_cases(self, cases: Sequence[Row], samples: int) -> None:
        """The cases come from `render_prompt`, so they are always valid."""


@dataclass(frozen=True)
class GenerativeBackend(JudgeBackend):
    """A language model or a function that generates its verdict as text."""

    criterion: Criterion
    system: System

    accepts_attachments: ClassVar[bool] = True

    @classmethod
    def from_system(cls, criterion: Criterion, system: System, structured: bool) -> Self:
        if isinstance(system, ChatSystem):
            system = replace(system, structured=structured and prompts.build_reply_schema(criterion))
        return cls(criterion, system)

    def render_prompt(self, item: Row) -> str:
        return prompts.render_judge_prompt(self.criterion, item)

    @property
    def settings(self) -> Row:
        return self.system.settings

    @property
    def version_settings(self) -> Row:
        # base_url is recorded and checked separately, so that a baseline stays valid after a change of port or proxy.
        settings = {name: value for name, value in self.settings.items() if name != "base_url"}
        if isinstance(self.system, FunctionSystem):
            settings["code"] = hash_json(describe_value(self.system.function, JUDGE_POLICY))
        return settings

    @property
    def environment(self) -> Row:
        return self.system.environment

    @property
    def packages(self) -> tuple[str, ...]:
        return self.system.packages

    @property
    def concurrency_config(self) -> ConcurrencyConfig:
        return self.system.concurrency_config

    @property
    def batch_provider(self) -> System | None:
        return self.system.batch_provider

    def validate_cases(self, cases: Sequence[Row], samples: int) -> None:
        self.system.validate_cases(cases[:1], samples)

    def require_ready(self) -> None:
        self.system.require_ready()

    def build_request(self, case: Row) -> Any:
        request = self.system.build_request(case)
        return replace(request, is_schema_optional=True) if isinstance(request, ChatRequest) else request

    def open_session(
        self, config: ConcurrencyConfig, negotiated_parameters: Row | None
    ) -> AbstractAsyncContextManager[Session]:
        return self.system.open_session(config, negotiated_parameters)
