"""The frameworks that have an adapter, and the check of their releases."""

import re
from typing import NamedTuple

from remoor import RemoorError


class Framework(NamedTuple):
    adapter: str
    distribution: str
    oldest: str
    too_new: str
    agent_classes: tuple[str, ...]
    """The base classes of its agents, each as its top-level package and its name."""

    @property
    def extra(self) -> str:
        return self.adapter.replace("_", "-")

    def require(self) -> None:
        """Raise `unavailable`, saying what to install, unless a supported release is installed."""
        from importlib import metadata  # It is slow to import, and most workers never need it.

        try:
            release = metadata.version(self.distribution)
        except metadata.PackageNotFoundError:
            found = "which is not installed"
        else:
            if _numbers(self.oldest) <= _numbers(release) < _numbers(self.too_new):
                return
            found = f"but {release} is installed"
        raise RemoorError(
            "unavailable",
            f"the {self.extra} adapter needs {self.distribution}>={self.oldest},<{self.too_new},"
            f" {found}: run pip install 'remoor[{self.extra}]'"
            f" (in a clone, pip install '.[{self.extra}]')",
        )

    def check(self, agent: object) -> None:
        """Raise `invalid` unless this is one of the framework's agents."""
        if framework_of(agent) is not self:
            why = f"remoor.adapters.{self.adapter}.wrap takes an agent of {self.extra}"
            raise RemoorError("invalid", f"{why}, not {agent!r:.80}")


PYDANTIC_AI = Framework(
    "pydantic_ai",
    "pydantic-ai-slim",
    "2.82",
    "3",
    ("pydantic_ai.AbstractAgent", "pydantic_ai.Agent"),
)
LANGGRAPH = Framework(
    "langgraph", "langgraph", "1.3.6", "2", ("langgraph.Pregel", "langgraph.StateGraph")
)
OPENAI_AGENTS = Framework("openai_agents", "openai-agents", "0.28", "1", ("agents.Agent",))

FRAMEWORKS = (PYDANTIC_AI, LANGGRAPH, OPENAI_AGENTS)


def framework_of(agent: object) -> Framework | None:
    for base in type(agent).__mro__:
        name = f"{str(base.__module__).partition('.')[0]}.{base.__name__}"
        for framework in FRAMEWORKS:
            if name in framework.agent_classes:
                return framework
    return None


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]
