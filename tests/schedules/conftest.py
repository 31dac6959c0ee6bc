from tests.cluster.conftest import cluster, server, url
from tests.durable.conftest import launcher, new_store, rig, site, store, stored

__all__ = ["cluster", "launcher", "new_store", "rig", "server", "site", "store", "stored", "url"]
