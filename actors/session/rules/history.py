"""`turns()`: a page of a session's turns, made of those that have ended and those that have not."""

from operator import attrgetter

from remoor.actors.effects import store_failed
from remoor.actors.messages import Call
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.turn import Turn
from remoor.actors.session.parts.turn_listings import TurnListing
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import ReadTurns, TurnRow
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.policy import MIB
from remoor.protocol.values import splice

PAGE = 256
PAGE_BYTES = MIB
"""A reply ends with the turn that takes it over either of these. The client asks for the rest."""


@handles(c.History)
def list_turns(session: Session, step: Step, binding: Binding, request: c.History) -> None:
    turns, me, call = session.turns, step.identity, Call(binding.peer, request)
    before = turns.get(step, request.before).number if request.before else turns.count + 1
    before = min(before, request.before_number or before)
    limit = min(request.last, PAGE)
    unfinished = [_row(session, turn) for turn in turns.unfinished if turn.number < before]
    if step.context.durable:
        query = ReadTurns(me.tenant, me.id, before, limit)
        session.turn_listings.ask(step, TurnListing(call, query, unfinished))
    else:
        ended = [turn for turn in session.outcomes.turns() if turn.number < before]
        _reply(step, call, ended + unfinished, limit, more=False)


def found(session: Session, step: Step, query: ReadTurns, ended: list[TurnRow]) -> None:
    if listing := session.turn_listings.answered(query):
        # The store may have stopped early. An unfinished turn below that point waits for the next
        # page, or the ended ones between the two would be skipped.
        lowest = ended[-1].number if ended else 1
        rows = {
            turn.number: turn for turn in (*listing.unfinished, *ended) if turn.number >= lowest
        }
        _reply(step, listing.call, list(rows.values()), query.limit, more=lowest > 1)


def failed(session: Session, step: Step, query: ReadTurns, reason: str) -> None:
    if listing := session.turn_listings.answered(query):
        step.refuse(listing.call, store_failed(reason))


def _row(session: Session, turn: Turn) -> TurnRow:
    row = turn.row()
    row.data = splice(status=turn.unfinished_status, value=None, error=None)
    row.first_seq = row.first_seq or session.log.head + 1  # It waits for its agent to start.
    return row


def _reply(step: Step, call: Call, rows: list[TurnRow], limit: int, more: bool) -> None:
    rows.sort(key=attrgetter("number"))
    page: list[c.Summary] = []
    size = 0
    while rows and len(page) < limit and size <= PAGE_BYTES:
        row = rows.pop()
        page.append(_summary(step, row))
        size += len(row.data) + len(row.input or b"")
    step.send(call.peer, c.Turns(call.request.id, page[::-1], more or bool(rows)))


def _summary(step: Step, turn: TurnRow) -> c.Summary:
    return c.Summary(
        id=turn.id,
        number=turn.number,
        input=turn.input,
        outcome=turn.data or None,
        user=turn.user,
        submitted=turn.submitted,
        started=turn.started,
        ended=turn.ended,
        replaced=turn.replaced_at is not None,
        cursor=cursor.write(step.identity.id, max(turn.first_seq - 1, 0)),
    )
