"""Connections between clients, supervisors and workers.

Every connection is a `Link` over a `Channel`. A channel carries whole frames in order, and is all
that a transport has to provide. The link adds what must work alike on every transport: encoding,
batching, flow control, and noticing a silent peer.

    link         `Link`
    channel      the `Channel` interface, and a channel inside one process
    stream       a channel over a Unix socket, between a supervisor and its worker
    tunnel       channels inside a worker's link, for the clients of its agents
    dialing      the client's channel for `ipc://` and `tcp://`, on ZeroMQ
    websocket    the client's channel for `ws://` and `wss://`
    pump         drives a ZeroMQ socket from the event loop
    socket_path  checks that an `ipc` socket, and its peer, belong to this user
    curve        the keys that encrypt `tcp`

The servers' ends are in `supervisor/transport/` and `remoor/web/`.
"""
