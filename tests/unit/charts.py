"""Small charts, and what Helm itself makes of them."""

import json
import subprocess

import yaml

from sandbox.binaries import program


def helm(*arguments, home):
    """With a home of its own, Helm finds no kubeconfig and leaves no cache behind."""
    command = [program("helm"), *arguments]
    return subprocess.run(command, env={"HOME": str(home)}, capture_output=True, text=True)


def make_chart(folder, name, values=None, dependencies=(), version="4.4.0"):
    (folder / "charts").mkdir(parents=True)
    about = {"apiVersion": "v2", "name": name, "version": version}
    about["dependencies"] = [{"version": "4.4.0", **each} for each in dependencies]
    (folder / "Chart.yaml").write_text(yaml.safe_dump(about))
    (folder / "values.yaml").write_text(yaml.safe_dump(values or {}))
    return folder


def make_hub_chart(folder):
    """Stands for Zero to JupyterHub. It renders the values that reach it."""
    make_chart(folder, "jupyterhub")
    (folder / "templates").mkdir()
    (folder / "templates/values.yaml").write_text("values: {{ toJson .Values }}\n")
    return folder


def make_parent(folder, values=None, name="site", **dependency):
    make_chart(folder, name, values, [{"name": "jupyterhub", **dependency}])
    make_hub_chart(folder / "charts/jupyterhub")
    return folder


def rendered_values(chart, *files):
    """What reaches the Hub's chart, or None if Helm refuses."""
    done = helm("template", chart, *(f"--values={file}" for file in files), home=chart.parent)
    return None if done.returncode else json.loads(done.stdout.partition("\nvalues: ")[2])
