"""The start-up hook."""

import sys
from importlib import metadata

import pytest

from commands import program

NEEDED = sys.version_info >= (3, 11) and any(
    found.version == "0.12.2" for found in metadata.distributions(name="fairseq")
)
needs_hook = pytest.mark.skipif(not NEEDED, reason="this fairseq imports without the hook")
OWN_DATACLASS = """
import dataclasses, hydra
@dataclasses.dataclass
class Inner: pass
print('hydra is imported')
@dataclasses.dataclass
class Outer:
    inner: Inner = Inner()
"""


def python(code, **environment):
    return program(f'{sys.executable} -c "{code}"', env=environment)


def test_nothing_is_imported_or_patched_at_start_up():
    code = (
        "import sys; print(*sys.modules); import dataclasses as d; print(d._get_field.__module__)"
    )
    modules, origin = python(code).succeeded().out.splitlines()
    assert "_fairseq_cbsum_hook" in modules.split()
    assert not {"dataclasses", "fairseq_cbsum", "torch"} & set(modules.split())
    assert origin == "dataclasses"


@needs_hook
def test_other_packages_dataclasses_are_checked_as_ever():
    result = python(OWN_DATACLASS)
    assert result.out == "hydra is imported\n"
    assert "mutable default <class '__main__.Inner'>" in result.err


@needs_hook
def test_it_can_be_switched_off():
    assert "mutable default" in python("import hydra", FAIRSEQ_CBSUM_NO_HOOK="1").err


def test_the_bare_user_dir_is_found_where_fairseq_is_not_beside_the_package(tmp_path):
    command = "fairseq-generate nowhere --user-dir fairseq_cbsum --task cbsum --path model.pt"
    # Only the plugin's task gives this line.
    assert "nowhere: no such folder" in program(command, cwd=tmp_path).refusal()


def test_fairseq_does_not_ask_for_tensorboardx():
    code = "import sys; sys.modules['tensorboardX'] = None; import fairseq_cli.train"
    result = python(code).succeeded()
    assert "tensorboardX" not in result.out + result.err
