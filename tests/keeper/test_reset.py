import socket

import uvloop

from remoor.supervisor.workers.keeper import Keeper
from tests.support.waiting import until


def test_under_uvloop_a_keeper_that_leaves_a_command_unread_is_seen_to_exit():
    async def reasons():
        found = []
        ours, theirs = socket.socketpair()
        with theirs:
            Keeper.adopt(ours, on_output=print, on_exit=found.append).kill()
            theirs.send(b"xkilled\n")
        return await until(lambda: found)

    assert uvloop.run(reasons()) == ["killed"]
