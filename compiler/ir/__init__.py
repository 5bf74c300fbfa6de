"""The intermediate representation: nodes, affine indices, integer sets and schedule trees."""
