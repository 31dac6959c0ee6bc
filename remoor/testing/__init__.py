"""Test your agents and your policy without waiting: a supervisor on a clock that you advance."""

from remoor.testing._supervisor import Supervisor

__all__ = ["Supervisor"]
