"""Runs at the start of every Python process of a job, then gives way to the sitecustomize that it hides.

Any Python may read this file, 2.7 included. The hook itself needs 3.8 and only the standard library.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
_hook = None
if sys.hexversion >= 0x03080000 and "_dbgrun_hook" not in sys.modules:
    _hook = __import__("_dbgrun_hook")
    _hook.announce()

sys.path[:] = [entry for entry in sys.path if entry != _folder]
sys.path_importer_cache.pop(_folder, None)
_this_module = sys.modules.pop("sitecustomize")
try:
    # Where there is no other, site.py expects this ImportError and says nothing.
    __import__("sitecustomize")
finally:
    if _hook:
        _hook.watch()
