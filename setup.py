"""Builds the C kernels, and the start-up hook that fairseq 0.12.2 needs on Python 3.11."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

HOOK_FILE = "fairseq_cbsum_hook.pth"
HOOK_LINE = "import _fairseq_cbsum_hook; _fairseq_cbsum_hook.install()\n"

C_SOURCES = Path("fairseq_cbsum/kernels/csrc")
# A plain shared library for ctypes. Without a compiler the install goes on, and torch stands in.
KERNELS = Extension(
    "fairseq_cbsum.kernels._native",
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
    ext_modules=[KERNELS],
    cmdclass={"build_py": BuildWithHook},
    # The kernels do not use Python's API, so one wheel serves every version.
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
