"""From settings to a study that is ready to run: checked input, and fitted and chosen models."""
