"""Rewrites of a whole kernel that know no target: simplifying it, and cutting it into parts."""
