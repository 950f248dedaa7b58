"""Photos with boxes, as labelling tools export them: a reader for each format, and what they share."""
