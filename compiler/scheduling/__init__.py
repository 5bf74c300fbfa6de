"""Applies a recipe's steps to a program, which gives one schedule for each region."""
