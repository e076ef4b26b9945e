"""The suites. Each is a function of the `Options` that yields figures as it measures them."""
