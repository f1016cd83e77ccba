"""True environments for experiments, and logs collected from them."""
