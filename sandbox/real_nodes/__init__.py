"""Things that go wrong with pods, made to happen on a cluster that has real nodes."""
