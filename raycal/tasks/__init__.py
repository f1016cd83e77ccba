"""The problems that an agent can be set: control and prediction, each with its own scoring and checks."""
