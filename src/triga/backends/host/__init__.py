"""The memory and the cores that this process may use, whichever device computes."""
