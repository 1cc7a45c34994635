"""A package index shows the README away from the repository, where relative links lead nowhere."""

import os
import re
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface


class ReadmeHook(MetadataHookInterface):
    def update(self, metadata):
        text = Path(self.root, "README.md").read_text(encoding="utf-8")
        # Releases are built by a GitHub workflow, which knows where the repository is.
        place = [os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "SHA")]
        if all(place):
            server, repository, commit = place

            def absolute(link):
                view = "raw" if link[1].endswith(".png") else "blob"
                return f"]({server}/{repository}/{view}/{commit}/{link[1]})"

            text = re.sub(r"\]\((?!https?:|#)([^)]+)\)", absolute, text)
        metadata["readme"] = {"content-type": "text/markdown", "text": text}
