"""From a table of time series to windows: its clock, its rows in order, and the windows over them."""
