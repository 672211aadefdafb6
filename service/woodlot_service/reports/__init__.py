"""Reports on held-out rows, and the scores behind them."""
