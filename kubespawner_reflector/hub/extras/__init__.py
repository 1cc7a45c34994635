"""What looks after the Hub as a whole, and not one server."""
