"""Changes what JAX tells the program, and notes what the program asks of JAX."""
