"""An MCP server on standard input and output."""

from mcp.server import MCPServer

server = MCPServer("multiplier", log_level="ERROR")


@server.tool()
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


if __name__ == "__main__":
    server.run()
