"""Judge a result: exact references, proved bounds, enclosures, and what arithmetic made it."""
