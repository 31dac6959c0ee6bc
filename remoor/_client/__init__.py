"""The client. `connection` keeps a link up; `handle` keeps a session attached over it."""
