"""An MCP server on standard input and output."""

import anyio
from mcp.server import MCPServer

server = MCPServer("calculator", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
async def sleep() -> None:
    """Never return."""
    await anyio.sleep_forever()


if __name__ == "__main__":
    server.run()
