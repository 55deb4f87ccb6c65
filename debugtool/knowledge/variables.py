"""Which environment variables are worth comparing between the hosts of a job."""

from debugtool.lazy_regex import lazy_regex

# Launchers, schedulers, shells and container runtimes set these for each host or task.
_PER_HOST = lazy_regex(
    r"(SLURMD?|SRUN|PBS|LSB|LSF|PMIX?|OMPI|OPAL|PRTE|HYDRA|I_MPI_INFO|MPIR|PALS|FLUX|TORCHELASTIC|PET|HOROVOD|DMLC|SM"
    r"|SSH|XDG|DBUS|KUBERNETES|BASH_FUNC|SYSTEMD|DBGRUN|PYTEST|TMUX|LC|MS|ROLE|GROUP|LOCAL|MASTER)_.*"
    r"|.*(RANK|HOSTNAME|_HOST_IP|NODE_?(NAME|ID)|POD_(NAME|IP)|_INDEX|_VISIBLE_DEVICES|DEVICE_(ID|ORDINAL)|MASK).*"
    r"|.*_(SERVICE_(HOST|PORT).*|PORT_\d+_TCP.*)|_.*|HOST|(OLD)?PWD|SHLVL|TERM.*|COLORTERM|LS_COLORS|DISPLAY|MAIL|STY|TMUX"
    r"|TMPDIR|INVOCATION_ID|JOURNAL_STREAM|MOTD_SHOWN|ENVIRONMENT|LINES|COLUMNS|PS1|SHELL|LOGNAME"
)
# Libraries read these, so they count although the user's source does not name them.
_READ_BY_LIBRARIES = lazy_regex(
    r"(NCCL|RCCL|HCCL|GLOO|UCX|FI|TORCH|PYTORCH|CUDA|CUBLAS|CUDNN|XLA|JAX|OMP|MKL|OPENBLAS)_.*"
    r"|LD_(LIBRARY_PATH|PRELOAD)|PYTHON(PATH|HOME|OPTIMIZE|HASHSEED)"
)


def is_comparable(name: str) -> bool:
    """Returns whether all the hosts of a job are meant to have the same value."""
    return not _PER_HOST.fullmatch(name)


def is_read_by_libraries(name: str) -> bool:
    return bool(_READ_BY_LIBRARIES.fullmatch(name))
