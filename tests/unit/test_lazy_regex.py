import gc
import importlib
import pkgutil
import re

import debugtool
from debugtool.lazy_regex import lazy_regex


def test_lazy_pattern_matches_with_its_flags_and_is_not_compiled_before_it_is_used():
    assert lazy_regex("a(b+)", re.IGNORECASE).search("xABB")[1] == "BB"
    assert lazy_regex(rb"\d").sub(b"#", b"a1") == b"a#"
    assert lazy_regex("(").pattern == "("


def test_every_pattern_of_the_package_compiles():
    for module in pkgutil.walk_packages(debugtool.__path__, "debugtool."):
        if not module.name.startswith(("debugtool.agent.", "debugtool.__main__", "debugtool.gdb_scripts")):
            importlib.import_module(module.name)
    kind = type(lazy_regex(""))
    patterns = [each for each in gc.get_objects() if type(each) is kind]
    assert len(patterns) > 300 and all(pattern.groups >= 0 for pattern in patterns)
