"""`python follow.py ADDRESS KEY TURN` prints each output of a turn, and then its result."""

import sys

import remoor.blocking

address, key, turn_id = sys.argv[1:]
with remoor.blocking.connect(address, timeout=60) as client:
    turn = client.open(key, create=False).turn(turn_id)
    for output in turn.outputs():
        print(output, flush=True)
    print(turn.result())
