"""Ships the C++ sources always, and a binary too when the build can see the user's torch."""

import importlib.util
import runpy
import shutil
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

HAS_TORCH = importlib.util.find_spec("torch") is not None


class BuildPackage(build_py):  # type: ignore[misc]
    def run(self) -> None:
        if self.editable_mode:
            return  # The loader builds, and so follows edits to the sources.
        package = Path(self.build_lib, "torch_ext")
        # An earlier build's binary or deleted sources must not reach this wheel.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        shutil.copytree("csrc", package / "csrc")
        if HAS_TORCH:
            # Run by path: importing the package would load the binary that is yet to be built.
            recipe = runpy.run_path("torch_ext/_build/recipe.py")
            recipe["build"](package / "csrc", package / "_binary")


class MaybeBinaryDistribution(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return HAS_TORCH


setup(
    packages=["torch_ext", "torch_ext._build", "torch_ext.ops"],
    package_data={"torch_ext": ["py.typed"]},
    cmdclass={"build_py": BuildPackage},
    distclass=MaybeBinaryDistribution,
)
