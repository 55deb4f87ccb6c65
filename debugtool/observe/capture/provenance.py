"""The folder, the git commit and the CI or scheduler id of a job. git is not run, since an image may lack it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from debugtool.bounded import bounded
from debugtool.lazy_regex import lazy_regex
from debugtool.model.history import Provenance
from debugtool.target.linux import procfs

_IDS = (
    *("GITHUB_RUN_ID", "CI_JOB_ID", "BUILDKITE_JOB_ID", "BUILD_TAG", "CIRCLE_BUILD_NUM", "BUILD_BUILDID"),
    *("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "AWS_BATCH_JOB_ID", "TRAINING_JOB_NAME"),
)
# For a job that CI runs outside its checkout.
_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "GIT_COMMIT", "CIRCLE_SHA1", "BUILD_SOURCEVERSION")
_HASH = lazy_regex(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_MOVE_OF_HEAD = lazy_regex(rf"^({_HASH.pattern}) \w+ [^\t\n]*> (\d+) [+-]\d{{4}}", re.MULTILINE)
_LONGEST_ID = 100
# The working folder may lie on the very mount that the job hangs on.
_PATIENCE = 1.0


def provenance_of(directory: str | None, environment: Mapping[str, str], started: float) -> Provenance:
    commit = None
    if directory:
        with suppress(OSError):
            commit = bounded(partial(_commit_at, Path(directory), started), place="git", patience=_PATIENCE)
    commit = commit or next(filter(_HASH.fullmatch, (environment.get(name, "") for name in _COMMITS)), None)
    ids = {name: procfs.printable(environment[name][:_LONGEST_ID]) for name in _IDS if environment.get(name)}
    return Provenance(procfs.printable(directory) if directory else None, commit, ids)


def _commit_at(directory: Path, started: float) -> str | None:
    """Returns the commit that was checked out at that time. Someone may have checked out another since."""
    git = next((folder / ".git" for folder in (directory, *directory.parents) if (folder / ".git").exists()), None)
    if git is None:
        return None
    if git.is_file():  # a worktree or a submodule
        git = git.parent / _text(git).removeprefix("gitdir: ")
    for before, when in _MOVE_OF_HEAD.findall(_text(git / "logs/HEAD")):
        if int(when) > started:
            return before if before.strip("0") else None
    head = _text(git / "HEAD")
    if head.startswith("ref: "):
        branch, common = head.removeprefix("ref: "), git / _text(git / "commondir")
        packed = re.search(rf"^(\w+) {re.escape(branch)}$", _text(common / "packed-refs"), re.MULTILINE)
        head = _text(common / branch) or (packed[1] if packed else "")
    return head if _HASH.fullmatch(head) else None


def _text(file: Path) -> str:
    with suppress(OSError, ValueError):
        return procfs.read_file(file).strip() if file.is_file() else ""
    return ""
