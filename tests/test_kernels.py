import shutil
import subprocess
import sys

import raycal.kernels

HEAD = "from package.kernels import kernel\n"
CALLER = HEAD + "from package.callee import inner\n@kernel\ndef outer():\n    return inner()\n"


def test_a_kernel_is_kept_until_what_it_calls_in_another_file_changes(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    shutil.copy(raycal.kernels.__file__, package)
    (package / "caller.py").write_text(CALLER)

    def answer_and_hits(value):
        (package / "callee.py").write_text(f"{HEAD}@kernel\ndef inner():\n    return {value}\n")
        code = "from package.caller import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).split()

    assert [answer_and_hits(value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
