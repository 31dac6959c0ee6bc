"""The ZeroMQ transports, over real sockets."""
