import os
import secrets
import subprocess

import pytest

from tests.e2e.stacks import ROOT
from tests.support.docker import base_images


@pytest.fixture(scope="session")
def stand_ins():
    """The variables that name the images. Holdshort's own is built once, for all the tests."""
    image = f"holdshort-test-{secrets.token_hex(4)}"
    variables = base_images() | {"HOLDSHORT_IMAGE": image}
    build = ["docker", "compose", "build", "intake"]
    subprocess.run(build, cwd=ROOT, env=os.environ | variables, check=True)
    yield variables
    subprocess.run(["docker", "image", "rm", "--force", image], check=True)
    # The Dockerfile's build stage has no name, but it inherits the stand-ins' label.
    prune = ["docker", "image", "prune", "--force", "--filter", "label=holdshort.stand-in"]
    subprocess.run(prune, check=True)
