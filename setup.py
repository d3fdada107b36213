"""Ships the C++ sources always, and a binary too when the build can see the user's torch."""

import importlib.util
import shutil
import sys
from pathlib import Path
from types import ModuleType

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
)
