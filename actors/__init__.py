"""The supervisor's decisions, as actors. Nothing here touches a socket, a process or SQL."""
