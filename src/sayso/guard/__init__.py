"""What programs use: `Guard`, `Run` and the decorator. They are thin facades over `sayso.pipeline`."""
