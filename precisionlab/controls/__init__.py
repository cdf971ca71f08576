"""What was asked for (`Settings`), and what will run and why (`Plan`). No arrays here."""
