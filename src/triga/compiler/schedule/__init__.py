"""Deals a kernel's work out: to threads and vector lanes on a CPU, to groups of items on a GPU.

All of it is rewriting of IR. What comes out has no parallel regions left, only code for one chunk
or one item that reads its position from inputs, so the emitters have little more to do than print.
"""
