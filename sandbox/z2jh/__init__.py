"""Checks of the files in deploy/, with and without the Zero to JupyterHub chart."""
