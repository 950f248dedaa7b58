"""Loading a model, and predicting, evaluating and exporting with it."""
