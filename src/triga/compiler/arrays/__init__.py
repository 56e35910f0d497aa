"""Turns a kernel that makes temporaries into one that has only arguments.

    derived      leaves to the host the lengths that follow from float arguments
    shapes       settles, for one launch's sizes, what slices clip and what is broadcast
    fills        takes the zeros that a derivative's arrays start from into their first updates
    inlining     works out a temporary's elements where they are read, if that is legal and pays
    triangles    makes products of matrices from the rows of a triangular product
    snapshots    copies the rows that keep an update from being made in place
    delinearise  takes the divisions out of loops over flattened arrays
    batches      runs a loop in parts, if each iteration's temporaries would add up to too much
    targeting    leaves out the work arrays that the one device of a launch has no use for
    placement    makes the stored ones private arrays, or further arguments that the launch provides

From there on it is a kernel of loop nests like any other.
"""
