"""Where agents run, as the supervisor sees it. The workers' own code is `remoor._worker`.

An agent can crash, block or exhaust the process that it runs in, and can leave subprocesses
behind. So agents run in worker processes that can be replaced, and each worker runs under a keeper
that can kill it together with all its descendants.

- `pool` decides which worker runs each agent, and which workers to start and to retire.
- `worker` is one worker: its link, its agents, and whom to blame when it dies.
- `memory` enforces `Policy.worker_memory`.
- `processes` starts worker processes, and reconnects to those that outlived a supervisor.
- `keeper` is the connection to a worker's keeper.
- `run_folder` holds the sockets through which the next supervisor finds workers and keepers.
"""
