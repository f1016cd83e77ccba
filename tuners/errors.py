"""The ways in which a search fails on purpose."""


class SetupError(ValueError):
    """A bad space, plan or cluster. The message names the cause and the fix."""


class TrialError(RuntimeError):
    """A trial raised, hung or kept losing its worker. The message ends with the original traceback."""
