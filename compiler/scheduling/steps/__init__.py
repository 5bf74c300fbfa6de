"""The steps that recipes are made of. `compiler.scheduling.recipe` lists them."""
