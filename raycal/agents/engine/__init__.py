"""What makes the built-in agents fast: batched networks, a matrix kernel, replay and tile coding."""
