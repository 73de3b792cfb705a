"""What every layer shares: failure reporting, loops, dtypes and memory planning."""
