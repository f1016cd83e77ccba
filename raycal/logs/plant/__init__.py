"""A RawTable of sensor readings and its timestamps in; a continuing Log out."""
