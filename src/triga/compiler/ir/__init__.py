"""The intermediate representation, and the tools that build, rewrite, print and verify it."""
