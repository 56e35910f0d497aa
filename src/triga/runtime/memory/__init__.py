"""Where each fragment of each array is, and what moves it between devices."""
