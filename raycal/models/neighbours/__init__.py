"""Finding and drawing logged transitions near a state, with one index for all copies."""
