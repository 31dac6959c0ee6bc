"""The supervisor process: the sockets, processes, clock and storage around the actors.

The actors in `remoor.actors` decide what should happen to each session, and do no I/O. This
package delivers their messages and performs their effects. It never imports an agent's code, the
client or the web app: `remoor._embed` passes in what it needs of those.

- `node` wires the actors of one epoch to the other parts. Start reading there.
- `lifecycle` starts a node, replaces it when the store fails, hands over and shuts down.
- `transport` listens for clients, checks their access, and turns their requests into messages.
- `workers` starts the worker processes and decides which one runs each agent.
- `store` commits the actors' writes to SQLite or PostgreSQL, and answers their queries.
- `cluster` lets several supervisors share one PostgreSQL database.
- `notifier` calls the operator's `on_event`.
- `clock` measures deadlines in time during which this process was not suspended.
- `stats` holds the counts that become metrics.
"""
