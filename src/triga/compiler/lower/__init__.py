"""Spells out what a target lacks: checks, addresses, complex numbers, barriers and collectives."""
