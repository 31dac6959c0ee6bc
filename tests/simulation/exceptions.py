"""Faults that imitate bugs: exceptions in a session's step, in an effect and in the host's logging.

With a store, none of them names anything that it may erase. So the checker objects if a session,
an event, a name or a saved state is missing afterwards.
"""

import asyncio
import inspect
import logging
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from remoor.actors import effects
from remoor.actors.session import machine
from remoor.actors.session.actor import SessionActor
from remoor.actors.session.recovery import FAILURE_WINDOW, MAX_RELOADS, RETRY_SECONDS
from remoor.protocol.worker import Command
from remoor.supervisor.store.journal import RETRY_EVERY
from tests.checker.plan import BYSTANDER, tenant_of
from tests.simulation.faults import Missed, fault, pick, record_disconnection, running_supervisor
from tests.simulation.probes import Injected, Poison, note_complaint

ARMED_SECONDS = 2
"""How long a fault waits for the step or the effect in which it is to raise."""
CALLS_PER_STEP = 35
"""`step_raises` lets about this many function calls pass for each unit of its `target`."""
MAX_DEPTH = 5
FAMILY_SECONDS = 45
"""The longest that a closing session waits for a child, with time for it to be loaded again."""
SESSION_CODE = str(Path(machine.__file__).parent)
FOR_AN_AGENT = (effects.Launch, effects.Reclaim, effects.Kill, effects.Discard, Command)


def _may_be_hit(session):
    return session.identity.tenant != tenant_of(BYSTANDER)


@contextmanager
def _exclusively(system, what):
    if what in system.patched:
        raise Missed
    system.patched.add(what)
    try:
        yield
    finally:
        system.patched.remove(what)


async def _wait_for(strikes, seconds):
    await asyncio.sleep(seconds)
    if not strikes:
        raise Missed


# Steps.


def _record_failed_step(system, session):
    """Allow what `actors/session/recovery.py` promises, which depends on the earlier failures."""
    tenant, key = place = (session.identity.tenant, session.identity.key)
    descendants = [(tenant, key + "/" * depth) for depth in range(1, MAX_DEPTH)]
    if not system.disk:
        return system.history.fault(
            "a step raises", erases=[place, *descendants], truncates=[place]
        )
    in_a_row, since = 1, system.loop.now
    for fact in reversed(system.history.facts):
        if fact.at < since - FAILURE_WINDOW:
            break
        if getattr(fact, "name", None) == "a step raises" and fact.harms["restarts"] == [place]:
            in_a_row, since = in_a_row + 1, fact.at
    harms = {"restarts": [place]}
    if in_a_row > 1:
        harms["refuses"] = [place]
    if in_a_row > MAX_RELOADS:
        harms["interrupts"] = harms["hides"] = [place]
        harms["refuses"] = [place, descendants[0]]
        system.history.fault("it gives up", RETRY_SECONDS + RETRY_EVERY, suspends=[place])
        if key.endswith("/") or _has_had_a_child(system, place):
            # It drops its relatives' messages, so a close may have to wait until it times out.
            family = [(tenant, key.rstrip("/") + "/" * depth) for depth in range(MAX_DEPTH)]
            system.history.fault("it gives up", FAMILY_SECONDS, suspends=family)
    return system.history.fault("a step raises", **harms)


def _has_had_a_child(system, place):
    tenant, child = place[0], place[1] + "/"
    own = (vars(fact) for fact in system.history.facts if vars(fact).get("tenant") == tenant)
    return any(child in (fact.get("key"), fact.get("to")) for fact in own)


@fault(has_bystanders=True)
async def session_crash(system, target, seconds):
    """A session gets a message for which it has no handler."""
    supervisor = running_supervisor(system)
    actor = pick((a for a in supervisor.node.directory.sessions if _may_be_hit(a.session)), target)

    def strike():  # If the supervisor is paused, this runs only when it goes on.
        _record_failed_step(system, actor.session)
        actor.tell(Poison())

    supervisor.process.later(0, strike)


@fault(has_bystanders=True)
async def step_raises(system, target, seconds):
    """One call of any function of a session raises, which leaves its step half done."""
    step, strikes = machine.step, []
    calls_left = target * CALLS_PER_STEP + system.timing.chance.randrange(CALLS_PER_STEP)

    def step_and_count_calls(session, message, now):
        def on_call(frame, event, _):
            nonlocal calls_left
            if event == "call" and session.step and _is_session_function(frame.f_code):
                calls_left -= 1
                if calls_left < 0:
                    strikes.append(_record_failed_step(system, session))
                    strikes[0].function = frame.f_code.co_qualname
                    raise Injected

        if strikes or not _may_be_hit(session):
            return step(session, message, now)
        profiler = sys.getprofile()
        sys.setprofile(on_call)
        try:
            return step(session, message, now)
        finally:
            sys.setprofile(profiler)

    with _exclusively(system, "step"), patch.object(machine, "step", step_and_count_calls):
        await _wait_for(strikes, ARMED_SECONDS)


def _is_session_function(code):
    """Generators are left out, because Python also calls one to discard it, and ignores errors."""
    plain = not code.co_flags & inspect.CO_GENERATOR and not code.co_name.startswith("<")
    return plain and code.co_filename.startswith(SESSION_CODE)


@fault(has_bystanders=True)
async def handler_keeps_raising(system, target, seconds):
    """For a while, one session fails each time that it has handled one kind of message."""
    strikes, to_skip, victim = [], target, None

    def raising_after(handler):
        def handle(session, step, message):
            nonlocal to_skip, victim
            me = session.identity
            case = (me.tenant, me.key, type(getattr(message, "request", message)))
            if _may_be_hit(session) and victim is None:
                victim, to_skip = (None, to_skip - 1) if to_skip else (case, 0)
            handler(session, step, message)
            if case == victim and not any(m is message for m in session.deferred.messages):
                strikes.append(_record_failed_step(system, session))
                strikes[-1].message = case[-1].__name__
                raise Injected

        return handle

    handlers = {kind: raising_after(handler) for kind, handler in machine.HANDLERS.items()}
    with _exclusively(system, "handlers"), patch.dict(machine.HANDLERS, handlers):
        await _wait_for(strikes, max(seconds, 0.3))


# Effects.


@fault(has_bystanders=True)
async def effect_raises(system, target, seconds):
    """One effect of a session raises.

    One that leaves the supervisor, or that is for the operator, raises instead of being performed.
    The others only add a message to a list, which cannot fail, so they raise after they have done
    that. Either way, the effects behind it must still be performed.
    """
    node, strikes, to_skip = running_supervisor(system).node, [], target * 2

    def raising(perform):
        def perform_or_raise(actor, effect):
            nonlocal to_skip
            if strikes or not (isinstance(actor, SessionActor) and _may_be_hit(actor.session)):
                return perform(actor, effect)
            if (to_skip := to_skip - 1) >= 0:
                return perform(actor, effect)
            me, name = actor.session.identity, f"{type(effect).__name__} raises"
            if isinstance(effect, effects.Send):
                if (user := _user_of(node, effect.peer)) is None:
                    return perform(actor, effect)
                record_disconnection(system, name, user, system.ends[user])
            elif isinstance(effect, FOR_AN_AGENT):
                system.history.fault(name, interrupts=[(me.tenant, me.key)])
            else:
                system.history.fault(name)
                if not isinstance(effect, effects.Note | effects.Metric):
                    perform(actor, effect)
            strikes.append(effect)
            raise Injected

        return perform_or_raise

    performers = {kind: raising(perform) for kind, perform in node.performers.items()}
    with _exclusively(system, "performers"), patch.dict(node.performers, performers):
        await _wait_for(strikes, ARMED_SECONDS)


def _user_of(node, peer):
    """The user behind a connection, or None if that is an agent's or has ended."""
    connection = node.frontend.connections.get(peer.connection)
    return connection and getattr(connection._link.channel, "user", None)


# The host's logging.


@fault(has_bystanders=True)
async def log_filter_raises(system, target, seconds):
    """The host logs at level DEBUG, through a filter that always raises. This may harm nobody."""
    logger, strikes = logging.getLogger("remoor"), []

    def broken_filter(record):
        note_complaint(record)
        strikes.append(record)
        raise Injected

    with _exclusively(system, "logger"), system.history.during("log_filter_raises"):
        level = logger.level
        logger.setLevel(logging.DEBUG)
        logger.addFilter(broken_filter)
        try:
            await _wait_for(strikes, max(seconds, 0.3))
        finally:
            logger.removeFilter(broken_filter)
            logger.setLevel(level)
