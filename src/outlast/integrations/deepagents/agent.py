"""Builds a deep agent, with the durable middleware in each of its sub-agents too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import deepagents
from deepagents.backends import CompositeBackend, StateBackend
from deepagents.middleware.filesystem import FilesystemMiddleware
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from deepagents.middleware.summarization import (
    SummarizationMiddleware,
    create_summarization_middleware,
)
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph

import outlast
from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations._common.options import Options
from outlast.integrations._common.tools import UNMARKED, Mark
from outlast.integrations.deepagents._compat import resolve_model
from outlast.integrations.deepagents.middleware import Durability
from outlast.integrations.deepagents.sandbox import ARTIFACTS, Workspace
from outlast.integrations.deepagents.summaries import Summaries
from outlast.runtime.integration import Limited
from outlast.state.errors import UsageError

Spec = Mapping[str, Any]


def create_deep_agent(
    model: str | BaseChatModel,
    tools: Sequence[Any] | None = None,
    *,
    backend: Workspace | CompositeBackend | None = None,
    unmarked: Mark = UNMARKED,
    retry: outlast.Retry = MODEL_RETRY,
    limit: Limited = None,
    **options: Any,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """`deepagents.create_deep_agent` for use in a run, with the run's workspace as its sandbox.

    `unmarked`, `retry` and `limit` are those of `outlast.integrations.langgraph.Durability`.
    """
    main = {"model": model, **options}
    specs = [*(options.get("subagents") or ())]
    if all(spec["name"] != GENERAL_PURPOSE_SUBAGENT["name"] for spec in specs):
        specs.insert(0, {**GENERAL_PURPOSE_SUBAGENT, "skills": options.get("skills")})
    opaque = [s["name"] for s in specs if "runnable" in s and not s.get("records_itself")]
    builder = _Builder(
        _with_artifacts(backend or Workspace()), opaque, Options(unmarked, retry, limit)
    )
    durable = builder.durable(main)
    durable["subagents"] = [builder.subagent(spec, main) for spec in specs]
    return deepagents.create_deep_agent(tools=tools, backend=builder.backend, **durable)


@dataclass
class _Builder:
    """Adds the durable middleware to the specifications of an agent and its sub-agents.

    `opaque` names the sub-agents whose own calls are not known to be recorded.
    """

    backend: CompositeBackend
    opaque: list[str]
    options: Options

    def subagent(self, spec: Spec, main: Spec) -> Spec:
        """A sub-agent's durable specification, with what it inherits from the main agent's."""
        if "runnable" in spec or "graph_id" in spec:
            return spec  # It is built already.
        inherited = {key: main[key] for key in ("model", "interrupt_on") if key in main}
        return self.durable({**inherited, **spec})

    def durable(self, spec: Spec) -> dict[str, Any]:
        """A specification with the middleware that records its calls, summaries and approvals."""
        if any(rule.mode == "interrupt" for rule in spec.get("permissions") or ()):
            raise UsageError(
                'A permission with mode="interrupt" cannot become an approval. Name the tool in '
                "interrupt_on, with a `when` that looks at its path."
            )
        # A long prompt would be moved to a file with a random name, which no replay asks for.
        files = FilesystemMiddleware(
            backend=self.backend, human_message_token_limit_before_evict=None
        )
        summaries = create_summarization_middleware(resolve_model(spec["model"]), self.backend)
        given: list[Any] = [files, summaries, *(spec.get("middleware") or ())]
        by_name = {each.name: each for each in given}  # The user's own replace these two.
        middleware: list[Any] = [
            Summaries.replacing(each, self.options)
            if type(each) is SummarizationMiddleware
            else each
            for each in by_name.values()
        ]
        middleware.append(Durability(self.opaque, self.options))
        if interrupt_on := spec.get("interrupt_on"):
            middleware.append(HumanInTheLoopMiddleware(interrupt_on, interrupt_mode="per_call"))
        return {**spec, "middleware": middleware, "interrupt_on": None}


def _with_artifacts(backend: object) -> CompositeBackend:
    """Checks the backend, and has it keep Deep Agents' own files in the workspace."""
    if isinstance(backend, Workspace):
        return CompositeBackend(backend, {}, artifacts_root=ARTIFACTS)
    if not isinstance(backend, CompositeBackend) or not isinstance(backend.default, Workspace):
        raise UsageError("The backend must be a Workspace, or a CompositeBackend whose default is.")
    if any(isinstance(route, StateBackend) for route in backend.routes.values()):
        raise UsageError("A replay would not restore a StateBackend's files. Remove its route.")
    root = ARTIFACTS if backend.artifacts_root == "/" else backend.artifacts_root
    return CompositeBackend(backend.default, backend.routes, artifacts_root=root)
