"""What panels, plots and puzzles are made of."""
