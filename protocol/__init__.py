"""What clients, supervisors and workers say to each other. No I/O and no clock."""
