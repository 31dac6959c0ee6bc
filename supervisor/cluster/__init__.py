"""Several supervisors, called nodes, on one PostgreSQL database, which is their only coordinator.

Each session is loaded on at most one node, its holder. A node holds its sessions under a lease. If
the lease expires, the node can commit nothing more, and other nodes load its sessions.

- `server` joins the cluster, and joins it again after losing the lease.
- `lease` renews this node's lease, and deletes the expired leases of others.
- `shared_database` claims a key before it is loaded, or says which node holds it.
- `forwarding` passes a client's requests on to the holder, so that any node serves any session.
- `peers` keeps the encrypted links on which those requests travel.

`docs/reference/recovery.md` describes the same from an operator's side.
"""
