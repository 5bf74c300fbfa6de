"""Steps that transform a region's schedule tree."""
