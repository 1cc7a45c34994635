"""The view of all servers' trouble, on the Hub's admin page. It only reads."""
