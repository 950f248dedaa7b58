"""One class for each pixel or step."""
