"""Sketches: schedule templates for one loop nest, with knobs for what is left open."""
