"""Running the candidates on Ray."""
