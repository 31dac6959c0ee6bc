import pytest

from tests.cli.conftest import user  # noqa: F401
from tests.deployment.namespaces import as_pid_1
from tests.durability.conftest import launcher, site  # noqa: F401


@pytest.fixture
def start_container(user):  # noqa: F811
    """Runs `remoor serve` as PID 1. `unshare` ignores SIGTERM, so it is killed at the end."""
    servers = []

    def start(*arguments, **options):
        servers.append(server := user.serve(*arguments, before=as_pid_1(), **options))
        return server

    yield start
    for server in servers:
        server.kill()
