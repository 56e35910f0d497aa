"""Passes from IR to IR that do not depend on how a device deals out work. `pipeline` orders them."""
