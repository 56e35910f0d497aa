"""The CPU: the system's C compiler, and the threads that run what it makes."""
