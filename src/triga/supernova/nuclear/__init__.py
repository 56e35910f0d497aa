"""Hot, dense matter in nuclear statistical equilibrium.

`builtin` computes an equation of state, from an exact gas of `electrons` and the baryons of
`liquid_drop`, whose free energy `equilibrium` minimises.
"""
