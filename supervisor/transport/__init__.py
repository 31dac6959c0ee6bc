"""How clients reach the supervisor.

Every kind of listener turns a connection into a `Channel` of frames, so the front-end is the same
for all of them. The listener for HTTP is part of `remoor.web`, and the caller passes it in.

- `listeners` checks, opens and closes all the addresses of one supervisor.
- `zmq_listener` serves one `ipc://` or `tcp://` address with a ZeroMQ socket.
- `zmq_router` splits that socket into a channel for each peer, and limits unauthenticated peers.
- `socket_file` binds an `ipc` path without overwriting what another program has put there.
- `sockets` is what a listener leaves to the next one, in a handoff.
- `descriptors` keeps some descriptors spare, and does what ZeroMQ cannot do to one connection.
- `access` turns a token into a grant.
- `frontend` speaks the client protocol on each channel, and passes requests to the actors.
- `backlog` spreads a connection's work over its tenant's turns, so that it delays no other.
"""
