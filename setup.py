"""Ships the C++ sources always, and a binary too when the build can see the user's torch.

`make wheel` sets TORCH_EXT_BINARY_WHEEL=1, for a wheel that is handed to others. Its version names
the torch that it was built for, and it requires that torch.
"""

import importlib.metadata
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_py import build_py


def find_recipe() -> ModuleType | None:
    """The build's recipe, if there is a torch to build for and a binary is wanted."""
    if importlib.util.find_spec("torch") is None:
        return None
    # Imported on its own: the package would load the binary that is yet to be built.
    sys.path.append("torch_ext")
    recipe = importlib.import_module("_build.recipe")
    return None if recipe.why_no_binary() else recipe


RECIPE = find_recipe()


def label_binary(recipe: ModuleType) -> str:
    """The local part of a binary wheel's version, such as `torch2.13.cpu` or `torch2.16.cu132`."""
    torch = importlib.import_module("torch")
    release, _, build = torch.__version__.partition("+")
    if not build:  # conda's torch has no local version
        build = f"cu{torch.version.cuda.replace('.', '')}" if torch.version.cuda else "cpu"
    label = f"torch{'.'.join(release.split('.')[:2])}.{build}"
    lacks_gpu_kernels = (torch.version.cuda or torch.version.hip) and not recipe.choose_toolkit()[0]
    return f"{label}.cpuonly" if lacks_gpu_kernels else label


def describe_distribution() -> dict[str, Any]:
    if os.environ.get("TORCH_EXT_BINARY_WHEEL") != "1":
        # No upper bound on torch: installing must not replace the one a user has.
        return {"install_requires": ["torch>=2.11", "ninja"]}
    if RECIPE is None:
        raise SystemExit(
            "torch_ext: a binary wheel needs Linux, an installed torch, a build without "
            "isolation, and TORCH_EXT_NATIVE unset."
        )
    return {
        # This is torch's version as pip knows it, which on PyPI has no local part.
        "install_requires": [f"torch=={importlib.metadata.version('torch')}"],
        "options": {"egg_info": {"tag_build": f"+{label_binary(RECIPE)}"}},
    }


class BuildPackage(build_py):  # type: ignore[misc]
    def run(self) -> None:
        if self.editable_mode:
            return  # The loader builds, and so follows edits to the sources.
        package = Path(self.build_lib, "torch_ext")
        # An earlier build's binary or deleted sources must not reach this wheel.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        shutil.copytree("csrc", package / "csrc")
        if RECIPE:
            cuda, choice = RECIPE.choose_toolkit()
            print(f"torch_ext: the binary will have {choice}")
            RECIPE.build(package / "csrc", package / "_binary", cuda)


class MaybeBinaryDistribution(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return RECIPE is not None


setup(
    packages=find_packages(include=["torch_ext*"]),
    package_data={"torch_ext": ["py.typed"]},
    cmdclass={"build_py": BuildPackage},
    distclass=MaybeBinaryDistribution,
    **describe_distribution(),
)
