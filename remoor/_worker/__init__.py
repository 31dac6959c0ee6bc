"""The worker: it hosts agents, in a process of its own or in the supervisor's."""
