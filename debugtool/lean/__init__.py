"""Small stand-ins for the parts of the standard library that every job would otherwise wait for.

`dataclasses`, `concurrent.futures` and `shutil` bring in `inspect`, `logging` and three compressors. Use these in
code that a healthy job loads, and the real ones everywhere else.
"""
