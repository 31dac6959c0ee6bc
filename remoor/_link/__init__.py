"""Connections: one `Link` with batching and pings, over any `Channel`."""
