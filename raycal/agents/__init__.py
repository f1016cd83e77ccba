"""The agents: a file for each built-in algorithm, their engine, and adapters for users' own."""
