"""The adapters, with the real frameworks on offline models. Nothing here sends a trace."""

import os

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    FASTMCP_CHECK_FOR_UPDATES="off",
    PYDANTIC_AI_NO_BANNER="1",
)
