"""From files, arrays, DataFrames and tensors to checked `Predictions`."""
