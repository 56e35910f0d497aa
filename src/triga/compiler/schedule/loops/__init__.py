"""The moves that rewrite a loop nest into others, one kind in each module."""
