"""The exceptions that a search raises."""


class SetupError(ValueError):
    """A bad space, plan or cluster. The message names the cause and the fix."""


class SharedStorageError(SetupError):
    """PBT's checkpoints would not reach every node. A caller can catch this to name its own settings."""


class TrialError(RuntimeError):
    """A trial raised, hung or kept losing its worker. The message ends with the original traceback."""
