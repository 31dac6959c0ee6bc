"""One agent in each framework, on a model that costs next to nothing.

In every turn it calls a tool and then streams `REPLY`. Each module has the `agent`, and `converse`,
which takes a turn without remoor, given the conversation so far, and returns the new conversation.
"""

import os

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING_V2="false", PYDANTIC_AI_NO_BANNER="1"
)

WORDS = [f"This is sentence {number} of the reply. " for number in range(20)]
REPLY = "".join(WORDS)


def look_up(topic: str) -> str:
    """Look a topic up."""
    return os.urandom(100).hex()
