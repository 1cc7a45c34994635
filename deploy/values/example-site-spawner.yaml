# Stands for a site's own config, with a spawner class that knows nothing of the plugin.
hub:
  extraConfig:
    site-spawner: |
      from kubespawner import KubeSpawner

      class SiteSpawner(KubeSpawner):
          def get_env(self):
              return {**super().get_env(), "SITE_NAME": "example"}

      c.JupyterHub.spawner_class = SiteSpawner
