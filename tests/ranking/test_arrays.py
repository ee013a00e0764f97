import shutil
import subprocess
import sys
from pathlib import Path

from daypart.ranking import arrays

CALLER = """
from arrays import compile_kernel
from callee import get_value

@compile_kernel
def call():
    return get_value()

print(call(), sum(call.stats.cache_hits.values()))
"""
CALLEE = "from arrays import compile_helper\n@compile_helper\ndef get_value(): return {}"


def test_a_cached_kernel_is_compiled_again_when_its_callee_in_another_file_changes(tmp_path):
    shutil.copy(Path(arrays.__file__), tmp_path)
    (tmp_path / "caller.py").write_text(CALLER)
    outputs = []
    for value in (1, 1, 22):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        outputs.append(subprocess.check_output([sys.executable, tmp_path / "caller.py"]).split())
    assert outputs == [[b"1", b"0"], [b"1", b"1"], [b"22", b"0"]]
