"""A RawTable in; the timestamp of each row, and evenly spaced steps to resample onto, out."""
