"""The public interface, tested from outside with real workers, sockets and clocks."""
