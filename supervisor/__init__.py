"""The supervisor's machinery: it performs what the actors decide."""
