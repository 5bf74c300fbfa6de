"""Rules that choose program steps, such as fusion and time tiling, and their knobs."""
