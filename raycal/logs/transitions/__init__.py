"""A RawTable with a row for each step of an agent in; a Log of episodes out."""
