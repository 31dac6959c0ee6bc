"""An event loop on virtual time, shared by simulated processes that can be frozen and killed."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from contextlib import contextmanager

from msgspec import Struct

MAX_CALLBACKS = 300_000
"""A history takes a few thousand. One that takes this many is spinning."""


class Stuck(Exception):
    """The run cannot finish: nothing is left to happen, or it never stops happening."""


class Process:
    """Every callback belongs to the process that scheduled it, and waits while that is frozen."""

    def __init__(self, loop, name):
        self.loop, self.name, self.id = loop, name, len(loop.processes)
        self.frozen_until = None
        self.backlog = []
        self.tasks = {}
        self.on_death = []

    @property
    def dead(self):
        return self.frozen_until == math.inf

    def later(self, delay, callback, *args):
        return self.loop.schedule(self, self.loop.now + delay, callback, args)

    def freeze(self, seconds):
        self.frozen_until = max(self.frozen_until or 0, self.loop.now + seconds)
        self.loop.harness.later(seconds, self._thaw)

    def kill(self):
        if not self.dead:
            self.frozen_until = math.inf
            for callback in self.on_death:
                callback()

    def _thaw(self):
        if self.frozen_until is not None and self.frozen_until <= self.loop.now:
            self.resume()

    def resume(self):
        self.loop.ready.extendleft(reversed(self.backlog))
        self.frozen_until, self.backlog = None, []


class Handle(Struct, eq=False):
    process: Process
    callback: object
    args: object
    context: object

    def cancel(self):
        self.callback = self.args = None


class Loop(asyncio.AbstractEventLoop):
    """Time stands still while anything is ready, and then jumps to the next timer."""

    def __init__(self):
        self.now = 0.0
        self.ready = deque()
        self.timers = []
        self.processes = []
        self.errors = []
        """What callbacks and unwatched tasks raised."""
        self.on_idle = None
        """Asked before time moves on. If it returns True, it has made something happen."""
        self.pick = None
        """Chooses among the actors that have mail: see `probes.Steered`."""
        self.current = self.harness = self.spawn("the harness")
        self._order = itertools.count()
        self._closed = False

    def spawn(self, name):
        self.processes.append(Process(self, name))
        return self.processes[-1]

    @contextmanager
    def inside(self, process):
        outside, self.current = self.current, process
        try:
            yield
        finally:
            self.current = outside

    def run(self, main):
        asyncio._set_running_loop(self)
        try:
            task = self.create_task(main)
            self._run_until(task.done)
            return task.result()
        finally:
            errors, self.errors, self.on_idle = self.errors, [], None
            self._unwind()
            self.errors, self._closed = errors, True
            asyncio._set_running_loop(None)

    def _run_until(self, finished):
        ready, timers, count = self.ready, self.timers, 0
        while count < MAX_CALLBACKS:
            if not ready:
                if finished():
                    return
                if self.on_idle and not (timers and timers[0][0] <= self.now) and self.on_idle():
                    continue
                if not timers:
                    raise Stuck("everything waits, and no timer is set")
                self.now = max(self.now, timers[0][0])
            while timers and timers[0][0] <= self.now:
                ready.append(heapq.heappop(timers)[2])
            count += len(ready)
            for _ in range(len(ready)):
                handle = ready.popleft()
                if handle.callback is None:
                    continue
                process = self.current = handle.process
                if process.frozen_until is not None:
                    process.backlog.append(handle)
                    continue
                try:
                    if handle.context is None:
                        handle.callback(*handle.args)
                    else:
                        handle.context.run(handle.callback, *handle.args)
                except Exception as exc:
                    self.errors.append(exc)
        raise Stuck(f"still busy after {MAX_CALLBACKS} callbacks")

    def _unwind(self):
        """Let every task end, in dead processes too, so that none is left to the collector."""
        for _ in range(100):
            self.timers.clear()
            for process in self.processes:
                process.resume()
            if not (tasks := [task for process in self.processes for task in process.tasks]):
                return
            for task in tasks:
                task.cancel()
            self.timers.clear()
            try:
                self._run_until(lambda: True)
            except Stuck:
                return

    def pending(self, process):
        """The callbacks of a process's timers."""
        return [h.callback for _, _, h in self.timers if h.process is process and h.callback]

    def schedule(self, process, when, callback, args, context=None):
        handle = Handle(process, callback, args, context)
        heapq.heappush(self.timers, (when, next(self._order), handle))
        return handle

    # What asyncio asks of a loop.

    def call_soon(self, callback, *args, context=None):
        handle = Handle(self.current, callback, args, context)
        self.ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.schedule(self.current, self.now + delay, callback, args, context)

    def call_at(self, when, callback, *args, context=None):
        return self.schedule(self.current, when, callback, args, context)

    def time(self):
        return self.now

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task, tasks = asyncio.Task(coro, loop=self, **options), self.current.tasks
        tasks[task] = None
        task.add_done_callback(tasks.pop)
        return task

    def call_exception_handler(self, context):
        if not self._closed:
            self.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def get_debug(self):
        return False

    def is_running(self):
        return not self._closed

    def is_closed(self):
        return self._closed
