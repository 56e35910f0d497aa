"""Passes from IR to IR that do not depend on how work is dealt out. `pipeline` orders them."""
