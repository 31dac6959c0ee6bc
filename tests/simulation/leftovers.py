"""What must be empty once every session has ended and every client has left."""


def at_rest(system):
    supervisor, loop = system.supervisor, system.loop
    node, pool = supervisor.node, supervisor.pool
    directory, slots = node.directory, node.directory.slots
    workers = [keeper.worker for keeper in system.keepers.values() if keeper.worker]
    queries = [query.then.__name__ for query in directory.queries.pending.values()]
    periodic = ("RunningClock.", "Reaper.", "Process.")
    if queries == ["_expire"]:  # A sweep for `retention` happens to be under way.
        queries, periodic = [], (*periodic, "Store.", "Journal.")
    tables = {
        "session actors": [actor.session.identity.key for actor in directory.sessions],
        "tenants": directory.sessions.by_tenant,
        "slots": [*slots.taken, *slots.evictable, *slots.kept, *slots.evicting],
        "slot count": slots.total,
        "listings and queries": [*directory.describing.open, *directory.listings.waiting, *queries],
        "armed deadlines": [actor for actor in node.reaper.armed if actor is not directory],
        "held effects": node.journal.held,
        "bytes of log": node.context.log_size,
        "bytes of old states": node.context.old_states.size,
        "the inbox": [key for table in vars(node.context.inbox).values() for key in table],
        "connections": [*node.frontend.connections, *node.frontend.clients],
        "agents in the pool": [
            *pool.agents,
            *(a for w in pool.workers.values() for a in w.placements),
        ],
        "retired workers": [name for name, worker in pool.workers.items() if not worker.open],
        "stray workers": [name for name in system.keepers if name not in pool.workers],
        "agents in workers": [agent for worker in workers for agent in worker.hosts],
        "tunnels": [a for w in workers if w._tunnels for a in w._tunnels.channels],
        "clients' tables": [x for c in system.connections for x in (*c.replies, *c.handles)],
        "tasks": [
            name
            for process in loop.processes
            if not process.dead
            for task in process.tasks
            if (name := task.get_coro().__qualname__) not in ("Keeper._live", "Run._main")
        ],
        "timers": [
            callback.__qualname__
            for process in loop.processes
            if not process.dead
            for callback in loop.pending(process)
            if not callback.__qualname__.startswith(periodic)
        ],
    }
    return tables | (system.disk.rows() if system.disk else {"names": supervisor.store.names})
