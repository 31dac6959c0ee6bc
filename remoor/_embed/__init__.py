"""`Supervisor`: the one place where the supervisor's side and the worker's side are joined."""

from remoor._embed.supervisor import Supervisor

__all__ = ["Supervisor"]
