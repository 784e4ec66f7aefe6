"""Packaging, with the start-up hook that fairseq 0.12.2 needs on Python 3.11."""

import re
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "fairseq_cbsum/__init__.py").read_text())[0]

HOOK_FILE = "fairseq_cbsum_hook.pth"
HOOK_LINE = "import _fairseq_cbsum_hook; _fairseq_cbsum_hook.install()\n"

C_SOURCES = Path("fairseq_cbsum/nn/kernels/csrc")
# A plain shared library for ctypes. Without a compiler the install goes on, and torch stands in.
KERNELS = Extension(
    "fairseq_cbsum.nn.kernels._native",
    sources=sorted(map(str, C_SOURCES.glob("*.c"))),
    depends=sorted(map(str, C_SOURCES.glob("*.h"))),
    extra_compile_args=[
        "-O3",
        "-std=gnu11",
        "-ffp-contract=fast",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fno-wrapv",
    ],
    libraries=["m"],
    py_limited_api=True,
    optional=True,
)


class BuildWithHook(build_py):
    """Puts the ``.pth`` file at the top of the wheel, which is the top of site-packages."""

    def run(self) -> None:
        super().run()
        # An editable wheel ignores the build folder. Python reads `.pth` files in alphabetical
        # order, so setuptools' own `__editable__` one has made the hook's module importable.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else None
        folder = Path(top or self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / HOOK_FILE).write_text(HOOK_LINE)


setup(
    name="fairseq-cbsum",
    version=VERSION,
    description="Closed-book training of pointer-generator summarizers, as a fairseq plugin",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10,<3.13",
    packages=find_packages(include=["fairseq_cbsum", "fairseq_cbsum.*"]),
    py_modules=["_fairseq_cbsum_hook"],
    ext_modules=[KERNELS],
    package_data={"fairseq_cbsum": ["py.typed", "analysis/web/*", "news_model/*"]},
    install_requires=[
        'fairseq>=0.12.2,<0.13; python_version < "3.12"',
        'fairseq-fixed>=0.12.3.1,<0.13; python_version >= "3.12"',
        "backports.zstd>=1",
        "numpy>=1.23",
        "regex",
        "rouge-metric==1.0.1",
        "sacremoses>=0.1",
        "safetensors>=0.4",
        "sentencex>=1.0.32,<2",
        "subword-nmt>=0.3.8",
        'tomli; python_version < "3.11"',
        "torch>=2.6,<3",
        "tqdm",
    ],
    extras_require={
        "meteor": ["pycocoevalcap"],
        "parquet": ["pyarrow>=14"],
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "playwright",
            "pyarrow>=14",
            "pycocoevalcap",
            "pytest",
            "pytest-timeout",
            "pytest-xdist>=3.8",
            "ruff",
            "tensorboardX",
        ],
    },
    entry_points={"console_scripts": ["cbsum = fairseq_cbsum.cli.main:main"]},
    cmdclass={"build_py": BuildWithHook},
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3.10",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
    ],
)
