"""A panel for the user's own function: `widgets.explore`."""
