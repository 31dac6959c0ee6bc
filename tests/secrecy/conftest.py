from tests.cluster.conftest import launcher, machines, server, url
from tests.durability.conftest import site

__all__ = ["launcher", "machines", "server", "site", "url"]
