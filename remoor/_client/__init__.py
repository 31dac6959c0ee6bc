"""The client: what a program uses to open sessions, submit turns and read their events.

Its job is to hide lost connections and restarted supervisors. Every request is kept until it has
a reply, and is sent again under the same id after a reconnect, so that the supervisor can tell a
retry from a new request. Every reader keeps a cursor, and resumes from it.

Each module uses only those above it:

    data        `Event` and `SessionInfo`, the values that calls return
    derived_ids  lets a step choose the keys and ids that its code leaves out
    connection  keeps one link to a supervisor open, and makes it again when it is lost
    pending     keeps requests until they are answered, and sends them again after a reconnect
    handle      keeps one session attached, across connections and supervisors
    reader      receives a session's events from a cursor on, with flow control
    withdrawal  which outputs of a durable turn an iterator must skip or take back
    iterators   the async iterators through which users consume a reader
    turn, session, client, connect    the public interface
    blocking    the same interface without `await`

It imports nothing from the supervisor, so client programs and workers start quickly.
"""
