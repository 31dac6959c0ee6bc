"""A runtime built on threads and callbacks, supervised without a change and without asyncio.

python examples/threaded_runtime.py
"""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import remoor.blocking


class Runtime:
    """Stands for the one that you have. It works on its own thread, and calls back from there."""

    def __init__(self):
        self.pool = ThreadPoolExecutor(1)

    def run(self, task, *, on_progress, on_approval, stop):
        def work():
            steps = itertools.count(1) if task == "watch" else [1, 2, 3]
            for step in steps:
                on_progress(f"{task}: step {step}")
                if stop.wait(0.02):
                    return "stopped"
            return "published" if on_approval(f"Publish the {task}?") else "kept"

        return self.pool.submit(work)


class Agent:
    """The whole adapter. There is one for each session."""

    def __init__(self, session):
        self.runtime = Runtime()

    def turn(self, turn):
        stop = threading.Event()
        turn.on_cancel(stop.set)
        job = self.runtime.run(
            turn.input, on_progress=turn.emit_nowait, on_approval=turn.ask, stop=stop
        )
        return job.result()

    def close(self):
        self.runtime.pool.shutdown()


def main():
    with (
        remoor.blocking.Supervisor(Agent, workers=1, store="threaded_runtime.db") as supervisor,
        supervisor.connect() as client,
        client.open("jobs") as session,
    ):
        watch = session.submit("watch")  # This one would never end.
        print(next(watch.outputs()))
        watch.cancel()
        try:
            watch.result()
        except remoor.TurnError as error:
            print("watch:", error.code)

        report = session.submit("report")
        for event in report:
            if event.kind == "output":
                print(event.data)
            elif event.kind == "question":
                print(event.data["value"], "yes")
                session.answer(event.data["id"], True)
        print("report:", report.result())
        print([(turn.input, turn.status) for turn in session.turns(last=2)])


if __name__ == "__main__":
    main()
