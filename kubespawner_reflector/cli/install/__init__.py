"""The files that put the plugin on the Zero to JupyterHub chart's own Hub image."""
