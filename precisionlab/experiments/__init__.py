"""The names from the course that notebooks and "As Python" scripts import."""
