"""One user's server, and what moves it. Start with server.py."""
