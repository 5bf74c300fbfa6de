"""Prints vector-length-agnostic C for Arm SVE, using the intrinsics of `arm_sve.h`."""
