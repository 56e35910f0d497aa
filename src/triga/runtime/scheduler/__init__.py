"""The graph of pending work, and the threads and streams that run what is ready."""
