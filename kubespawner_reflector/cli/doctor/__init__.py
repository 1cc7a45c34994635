"""`kubespawner-reflector doctor`: a read-only check of a cluster and a Hub's config."""
