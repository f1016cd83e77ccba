"""From the runs to the result: each candidate's row, the checks, and how far to trust the pick."""
