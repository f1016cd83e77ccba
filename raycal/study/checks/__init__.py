"""The checks behind a verdict. Each gives a status, a figure and a sentence."""
