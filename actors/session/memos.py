"""Outcomes that a session remembers, so that a retry does not act again."""

import msgspec

from remoor.actors.session.state import Memo, Session
from remoor.actors.storage import Recall
from remoor.protocol.policy import MIB

MAX_MEMOS = 10_000
"""Without a store. The store keeps more, and memory is then only a cache."""
MAX_CACHED = 64
MAX_MEMO_BYTES = 16 * MIB

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Memo).decode


def of_turn(turn: str) -> str:
    return f"turn:{turn}"


def of_question(question: str) -> str:
    return f"question:{question}"


def of_call(call: str) -> str:
    return f"call:{call}"


def remember(s: Session, name: str, memo: Memo) -> None:
    s.remembered += 1
    s.dirty = True
    s.not_stored = ""
    if s.world.durable:
        s.changes().memos[name] = (s.remembered, _encode(memo))
    _cache(s, name, memo)


def at_hand(s: Session, name: str) -> bool:
    """Whether `s.memos` has the last word on this name. If not, the store is asked."""
    if not s.world.durable or s.remembered == len(s.memos):
        return True
    if name in s.memos or name == s.not_stored:
        return True
    s.ask(Recall(s.id, name))
    return False


def recalled(s: Session, query: Recall, data: bytes | None) -> None:
    if query.memo in s.memos:
        return
    if data is None:
        s.not_stored = query.memo
    else:
        _cache(s, query.memo, _decode(data))


def forget_all(s: Session) -> None:
    s.memos, s.memo_bytes = {}, 0


def _cache(s: Session, name: str, memo: Memo) -> None:
    s.memos[name] = memo
    s.memo_bytes += len(memo.data)
    most = MAX_CACHED if s.world.durable else MAX_MEMOS
    while len(s.memos) > most or (s.world.durable and _heavy(s) and len(s.memos) > 1):
        s.memo_bytes -= len(s.memos.pop(next(iter(s.memos))).data)
    if _heavy(s):
        # With no store to fall back on, old results go and their ids stay: nothing runs twice.
        for old in s.memos.values():
            if old is memo or s.memo_bytes <= MAX_MEMO_BYTES // 2:
                break
            if old.digest:
                s.memo_bytes -= len(old.data)
                old.data = b""


def _heavy(s: Session) -> bool:
    return s.memo_bytes > MAX_MEMO_BYTES
