"""The format of prepared data (the output of `msjax prepare`): tiles, splits.csv and manifest."""
