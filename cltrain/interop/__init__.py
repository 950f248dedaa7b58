"""Other programs' models, and the layers that wrap them."""
