"""Shell commands that grow awkward trees. Every sleep is bounded, so a failure leaves nothing."""

# Prints four pids: a child, one in its own session, a double-forked one, and the shell's own.
FAMILY = """
sleep 100 >/dev/null 2>&1 & echo $!
setsid sleep 100 >/dev/null 2>&1 & echo $!
(trap '' TERM HUP; setsid sleep 100 >/dev/null 2>&1 & echo $!)
echo $$
"""
WAITING_FAMILY = FAMILY + "exec sleep 100"
