"""Files or a DataFrame in; one RawTable of their columns out."""
