"""What clients, supervisors and workers say to each other, and the types that they all share.

Each of those imports this package, so it does no I/O, reads no clock, and imports nothing else of
remoor. Other versions read these messages too: docs/reference/compatibility.md says how they
may change.

Messages:
    link        The base class `Message`, the messages of every link, and the codec of frames.
    client      Between a client and a supervisor. docs/protocol.md describes these.
    traits      What a request declares about itself, such as whether it writes.
    worker      Between a supervisor and a worker.
    peer        Between the nodes of a cluster.

Users' values, which travel inside messages as bytes:
    values      Packs, unpacks and checks them.
    encoding    Copies a value that is not plain, or says which part of it is at fault.
    conversion  Turns other libraries' objects, such as pydantic models, into plain values.

Shared types:
    errors      `RemoorError`, and the table of its codes.
    policy      `Policy`, which has every limit that can be set.
    grant       `Grant`, which says what a connection may do.
    address     Where a supervisor listens.
    timing      When a schedule fires. It reads the time zone database, but no other file.
    cursor      A place in a session's log.
"""
