"""The modules beside a user's function are its own, whenever and on whichever thread it imports them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.kernels.user.kernel_file.operation_table import Function
from tilewright.runners.faults import Fault
from tilewright.runners.user_operation.functions import UserFunction

LATE = "def reference():\n    import helper\n    return helper.value()\n"
HELPER = "import time\ntime.sleep(0.05)\ndef value():\n    from deeper import VALUE\n    return VALUE\n"


def loaded(deeper):
    files = {"own.py": LATE, "helper.py": HELPER, "deeper.py": deeper}
    return UserFunction(Function.read("own.py:reference", lambda path: files.get(path.name)), "the reference", 5)


def test_functions_that_run_at_once_each_import_their_own_modules_once():
    functions = [loaded(f"import helper\nVALUE = [{number}]") for number in (1, 2)] * 3
    with ThreadPoolExecutor(6) as threads:
        values = list(threads.map(lambda function: function({}, "here", 5), functions))
    assert values == [[1], [2]] * 3
    assert len(set(map(id, values))) == 2
    assert not {"helper", "deeper"} & sys.modules.keys()


def test_a_module_that_fails_shows_its_line_each_time():
    function = loaded("VALUE = 1 // 0")
    for _ in range(2):
        with pytest.raises(Fault, match=r'(?s)File "deeper.py", line 1.*1 // 0'):
            function({}, "here", 5)
