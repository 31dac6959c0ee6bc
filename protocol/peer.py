"""The messages between the nodes of a cluster.

The messages of a client that is being forwarded travel inside a `Tunnel`.
"""

from remoor.protocol.client import Hello, Infos
from remoor.protocol.link import Codec, Message
from remoor.protocol.worker import Tunnel

CLIENT_GONE = "client_gone"
"""The code of the `Bye` with which a forwarding node says that its client has disconnected."""


class Survey(Message):
    """Asks the node that holds these sessions to describe them. The reply is `Infos`."""

    id: int
    tenant: str
    keys: list[str]


PEER = Codec((Hello, Tunnel, Survey, Infos))
