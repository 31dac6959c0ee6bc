"""A chat whose every reply shows the whole of its state. Workers import this, so no pytest."""

from tests.support.agents import script


def saying(word):
    """An input for `Scripted`. Its result is all the words that the session's state has had."""

    async def say(turn):
        words = turn.session.state.setdefault("words", [])
        words.append(word)
        await turn.emit(word)
        return " ".join(words)

    return script(say)


async def say(session, word, **options):
    """Run a turn whose id is `word`."""
    return await (await session.submit(saying(word), **{"id": word} | options)).result()


async def say_all(session, words):
    for word in words.split():
        await say(session, word)


async def shown(session):
    """The ids of all the turns, with the replaced ones in brackets."""
    turns = await session.turns(last=1000)
    return " ".join(f"({turn.id})" if turn.replaced else turn.id for turn in turns)
