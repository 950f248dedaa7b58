"""report.html: one file, with no script, that needs nothing beside it."""
