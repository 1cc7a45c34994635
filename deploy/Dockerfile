# The chart's Hub image, with the plugin. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t registry.example.org/k8s-hub:4.4.0-reflector .

# The tag must be your chart's version.
ARG HUB_IMAGE=quay.io/jupyterhub/k8s-hub:4.4.0
FROM ${HUB_IMAGE}

# /src is the clone. Or a wheel, /src/dist/NAME.whl, or a git URL, git+https://...@TAG.
ARG PLUGIN=/src

USER root
# Whatever the image has is pinned: better a failed build than a JupyterHub upgraded by surprise.
RUN --mount=type=bind,target=/src \
    pip list --format=freeze --exclude kubespawner-reflector > /tmp/pins.txt \
 && pip install --no-cache-dir --constraint /tmp/pins.txt "${PLUGIN}" \
 && rm /tmp/pins.txt
USER 1000
