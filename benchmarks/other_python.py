"""A Python 3.12 from conda-forge, for the peers that need one."""

import asyncio
import subprocess

import rattler


def python_with(prefix, *requirements):
    """Return the interpreter in a folder of its own, with these packages installed."""

    async def install():
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], ["python 3.12.*", "pip"], virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    python, installed = prefix / "bin/python", prefix / "requirements.txt"
    if not installed.exists() or installed.read_text().split() != list(requirements):
        asyncio.run(install())
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        installed.write_text("\n".join(requirements))
    return python
