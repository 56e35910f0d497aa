"""Where the elements of each array are, region by region, and what moves them between devices."""
