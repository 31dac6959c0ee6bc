"""The public `Supervisor`, which joins the parts that know nothing of each other.

`remoor.supervisor` imports neither the worker, the client nor the web app. This package builds a
server from it, and hands that server what it needs of the three.

- `supervisor` checks the arguments, and picks the server that suits the store.
- `hosting` gets the agent's code to the workers, or runs a worker in this process.
- `on_event` turns log entries into `Event`s, and calls the operator's function with them.
"""

from remoor._embed.supervisor import Supervisor

__all__ = ["Supervisor"]
