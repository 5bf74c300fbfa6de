"""Lowers schedule trees to explicit loops. `cpu` and `gpu` hold the pass order of each device."""
