"""Derivatives as Python calls them, and as operations of JAX and PyTorch."""
