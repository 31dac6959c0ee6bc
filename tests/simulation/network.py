"""Channels between simulated processes, and the timing of all that crosses between them."""

from remoor._link.channel import Channel


class Timing:
    """Decides when things happen. This one draws delays of up to `latency` seconds."""

    def __init__(self, loop, chance, latency):
        self.loop, self.chance, self.latency = loop, chance, latency

    def delay(self):
        return self.latency and self.latency * self.chance.random() ** 3

    def post(self, queue, callback, *args):
        """Run the callback in the queue's process, after all that was posted to it before."""
        if (when := self.loop.now + self.delay()) > queue.free_at:
            queue.free_at = when
        self.loop.schedule(queue.process, queue.free_at, callback, args)


class Queue:
    """One ordered way into a process."""

    def __init__(self, name, process):
        self.name, self.process = name, process
        self.free_at = 0.0


class End(Channel):
    """One end of a connection. A `deaf` one gets nothing more, not even its peer's close."""

    def __init__(self, timing, process, sender):
        self.timing = timing
        self.inbox = Queue(sender, process)
        self.peer = self.receiver = None
        self.user = None
        """At a supervisor's end of a user's connection, the user's number."""
        self.closed = self.deaf = False
        self._early = []
        process.on_death.append(self.close)

    @classmethod
    def pair(cls, timing, one, other):
        near, far = cls(timing, one, other.name), cls(timing, other, one.name)
        near.peer, far.peer = far, near
        return near, far

    def open(self, receiver):
        self.receiver = receiver
        if self._early:
            self.timing.loop.call_soon(self._catch_up)

    def write(self, frame):
        if not self.closed:
            self.timing.post(self.peer.inbox, self.peer._arrive, frame)

    def close(self):
        if not self.closed:
            self.write(None)
            self.closed = True

    def reset(self):
        """Drop what is on its way here, and report the connection lost."""
        self.deaf = True
        self.timing.post(self.inbox, self._deliver, None)

    def stall(self, seconds):
        self.inbox.free_at = max(self.inbox.free_at, self.timing.loop.now + seconds)

    def _arrive(self, frame):
        if not self.deaf:
            self._deliver(frame)

    def _deliver(self, frame):
        if self.closed:
            return
        if self.receiver is None or self._early:
            self._early.append(frame)
        elif frame is None:
            self.closed = True
            self.receiver.lost("the connection ended")
        else:
            self.receiver.frame(frame)

    def _catch_up(self):
        early, self._early = self._early, []
        for frame in early:
            self._deliver(frame)
