"""Steps that rewrite the program. They run before the loop steps."""
