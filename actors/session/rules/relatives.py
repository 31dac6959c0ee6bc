"""Messages between a parent and its children. `parts/family.py` explains how they fit together."""

from remoor.actors import messages as m
from remoor.actors.effects import no_session
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol.errors import RemoorError

# From a child.


def adopt(session: Session, step: Step, request: m.Adopt) -> None:
    me = session.identity
    try:
        if not session.lifecycle.exists or session.lifecycle.phase == "closing":
            raise no_session(me.key)
        session.family.adopt(step, request)
    except RemoorError as refusal:
        refuse_child(step, request, refusal)
    else:
        reply = m.Adopted(request.id, [*me.lineage, me.id], me.root, parent=me.key)
        reply.agent_name = step.agent_name
        step.tell_session(request.key, reply)


def refuse_child(step: Step, request: m.Adopt, why: RemoorError) -> None:
    step.tell_session(request.key, m.Adopted(request.id, [], "", why))


def from_child(session: Session, step: Step, news: m.FromChild) -> None:
    family, questions = session.family, session.questions
    if not family.is_child(step, news):
        return
    was_kept = session.is_kept_for_a_schedule
    if isinstance(news, m.ChildWorking) and news.key in family.children:
        family.set_scheduled(news.key, news.scheduled)
    if isinstance(news, m.ChildGone):
        family.remove(news.key)
    elif isinstance(news, m.ChildHibernated) and session.lifecycle.phase != "closing":
        family.set_hibernated(news.key, news.id)
    elif family.set_loaded(news.key, news.id) and session.lifecycle.phase == "closing":
        family.close_child(step, news.key)
    match news:
        case m.ChildAsked():
            questions.child_asked(step, news, session.turns.started_id)
        case m.ChildSettled():
            questions.child_settled(step, news)
        case m.ChildWorking(working=True):
            family.set_working(step, news.key, True, news.waiting)
        case _:
            if news.key in family.children:
                family.set_working(step, news.key, False)
            questions.withdraw(step, via=news.key)
    after_schedules_changed(session, step, was_kept)


# From the parent.


def is_meant(session: Session, step: Step, news: m.FromParent) -> bool:
    """Whether this is the child that the parent means. If that has gone, the parent is told."""
    if session.lifecycle.exists and news.child == session.identity.id:
        return True
    step.tell_session(news.key, m.ChildGone(news.id, session.identity.key, news.child))
    return False


def parent_reloaded(session: Session, step: Step, news: m.ParentReloaded) -> None:
    if is_meant(session, step, news):
        update_parent(session, step)


# To the parent.


def decline_adoption(step: Step, reply: m.Adopted) -> None:
    """Tell a parent to forget a child that gave up before it heard that it had been adopted."""
    if reply.parent and not reply.refusal:
        gone = m.ChildGone(reply.lineage[-1], step.identity.key, reply.child)
        step.tell_session(reply.parent, gone)


def update_parent(session: Session, step: Step) -> None:
    """Tell the parent all that it should know, in case one of the two missed a message."""
    tell_parent_of_work(session, step)
    session.questions.tell_parent_again(step)


def tell_parent_of_work(session: Session, step: Step) -> None:
    if not session.identity.parent:
        return
    if session.lifecycle.phase == "hibernated" and not session.has_work:
        step.tell_parent(m.ChildHibernated)
    else:
        scheduled = session.is_kept_for_a_schedule
        step.tell_parent(m.ChildWorking, session.has_work, session.only_waits, scheduled)


def after_schedules_changed(session: Session, step: Step, was_kept: bool) -> None:
    """Without a store, a schedule keeps its session and that one's ancestors from being reaped."""
    if session.is_kept_for_a_schedule != was_kept:
        # A `ttl` that passed while the session was kept must not end it at once.
        session.lifecycle.restart_idle_time(step)
        tell_parent_of_work(session, step)
