"""Every framework with every front end: the real packages at both ends, and `remoor serve` between.

    pytest -m long tests/matrix
    pytest -m long tests/matrix -k "langgraph and copilotkit"

The agents are those of `tests/frameworks`, with offline models, and the pages are the npm clients
of `tests/front_ends`. The cases of a framework share one server, and each has its own chat.
"""
