"""What the tests of built packages share."""

import shutil

from tests.support.helpers import ROOT
from torch_ext._build import recipe

USE = (
    "import torch, torch_ext; "
    "print(torch_ext.range(3).tolist(), torch_ext._core.native.direct.__file__)"
)


def copy_checkout(destination):
    """Without what earlier builds have left in it."""
    products = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    return shutil.copytree(ROOT, destination, ignore=products)


def cache_of_objects(folder):
    """A cache with the real one's object files and no binary, so that a build only links."""
    folder.mkdir()
    (folder / "objects").symlink_to(recipe.cache_root() / "objects")
    return folder
