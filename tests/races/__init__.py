"""Every interleaving of the four races that session gateways keep losing."""
