"""Starting or joining Ray, and sharing models and code with its workers."""
