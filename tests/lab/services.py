"""Real services on loopback. One that does not start fails its tests; it never skips them."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


@contextmanager
def running(service, *arguments, **settings):
    """Yield the environment in which a service of lab/ can be reached, and its folder."""
    # Short and open to all, for Slurm's sockets.
    folder = Path(tempfile.mkdtemp(prefix="gf-lab-", dir="/tmp"))
    script = ROOT / "lab" / f"{service}.sh"
    environment = (
        os.environ | {"KUBERNETES_LAB_ENV": os.environ.get("KUBERNETES_LAB_ENV", str(ROOT / ".lab"))} | settings
    )
    try:
        up = subprocess.run([script, "up", folder, *arguments], env=environment, capture_output=True, text=True)
        assert up.returncode == 0, up.stderr
        exports = dict(word.split("=", 1) for word in shlex.split(up.stdout) if "=" in word)
        yield {name: value.replace("$PATH", os.environ["PATH"]) for name, value in exports.items()}, folder
    finally:
        subprocess.run([script, "down", folder], env=environment, check=True)
        shutil.rmtree(folder)
