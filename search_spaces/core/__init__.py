"""Knobs, constraints and the analyses of loop nests that rules and sketches share."""
