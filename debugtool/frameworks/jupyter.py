"""Notebooks, as nbclient, nbconvert and papermill run them."""

from debugtool.frameworks.facts import Error, Framework

FRAMEWORK = Framework(
    errors=(Error("child", r"^[\w.]*DeadKernelError\b|^RuntimeError: Kernel died"),),
)
