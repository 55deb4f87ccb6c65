"""Which process is which rank, from what launchers put in the environment and what the processes say."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.facts import Variables
from debugtool.knowledge.launchers import proposals
from debugtool.knowledge.launchers.facts import checksum, host_and_port, is_loopback
from debugtool.lazy_regex import lazy_regex

if TYPE_CHECKING:
    from debugtool.model import Role

_UNNAMED = lazy_regex(r"MainProcess|(Spawn|Fork|ForkServer)?Process-[\d:]+")
_SCHEMES = sorted(KNOWN.rank_variables, key=lambda scheme: scheme.depth)
_RANK_TITLES = lazy_regex("|".join(KNOWN.rank_titles))
VARIABLES = frozenset(
    [name for scheme in _SCHEMES for name in scheme.names if name]
    + [name for name, _, _ in KNOWN.service_roles]
    + [*KNOWN.master_addresses, *KNOWN.log_places, "MASTER_PORT", "PET_NNODES", "PET_NODE_RANK"]
    + ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_STEP_NUM_NODES", "SLURM_NODEID", "SLURM_LOCALID"]
)


class Launch(NamedTuple):
    """The job that the innermost launcher with an id has started a process in."""

    id: str
    size: int | None


@dataclass(eq=False, repr=False)
class Identity:
    """What is known of one Python process."""

    pid: int
    # Its nearest Python ancestor in the job.
    parent: int | None
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    forked: bool = False
    multiprocessing: bool = False
    # The `rank` argument of a multiprocessing child's function.
    argument_rank: int | None = None
    # Rank and size in the process group that it joined, or asked to join.
    group: tuple[int | None, int] | None = None
    # The address at which that group meets, where no variable gives it.
    master: str | None = None
    # What it has put in place of its command line, and what `multiprocessing` calls it.
    title: str | None = None
    multiprocessing_name: str | None = None
    # It has got past joining its group.
    has_joined: bool = False
    launch: Launch | None = None
    # What the processes above it showed to be wrong with its variables, or missing from them.
    corrections: Mapping[str, str | None] = field(default_factory=dict)
    # The variables that it has had and then removed. Its children may have inherited them before that.
    removed_variables: dict[str, str] = field(default_factory=dict)


class Placement(NamedTuple):
    role: "Role"
    rank: int | None = None
    worker_of: int | None = None
    world_size: int | None = None
    launched_size: int | None = None
    spans_hosts: bool = False
    # Nothing but an argument of its function says that it is a rank.
    is_guessed: bool = False
    # It has joined a group whose other members may have been started by other commands.
    may_be_part: bool = False

    @property
    def served_rank(self) -> int | None:
        """Its own rank, or else the one that it works for."""
        return self.worker_of if self.rank is None else self.rank


class JobSlot(NamedTuple):
    """A part of a job that a launcher hands out: rank 3, or the scheduler."""

    role: "Role"
    rank: int | None


class _Claim(NamedTuple):
    rank: int
    size: int | None = None
    local_size: int | None = None
    is_guessed: bool = False


def _number(read: Callable[[Variables], int], variables: Variables) -> int | None:
    try:
        number = read(variables)
    except (KeyError, ValueError):
        return None
    return number if 0 <= number < 2**31 else None


def claim_in(variables: Variables, inherited: Variables) -> _Claim | None:
    """Returns the rank in the variables that were set for this very process, so the innermost launcher wins."""
    own = {name for name, value in variables.items() if value != inherited.get(name)}
    for scheme in _SCHEMES:
        if not own.isdisjoint(scheme.names) and (rank := _number(scheme.rank, variables)) is not None:
            local_size = variables.get(scheme.local_size, "")
            return _Claim(rank, _number(scheme.size, variables), int(local_size) if local_size.isdecimal() else None)
    return None


def position_in(variables: Variables) -> JobSlot | None:
    if role := _service_role_in(variables):
        return JobSlot(role, None)
    claim = claim_in(variables, {})
    return claim and JobSlot("rank", claim.rank)


def launch_in(environment: Variables) -> Launch | None:
    tasks = (task for launcher, task in proposals(environment, []) if launcher.tells_jobs_apart)
    return next((Launch(checksum(task.job), task.size if task.is_size_known else None) for task in tasks), None)


def launch_of(identity: Identity, placement: Placement) -> str | None:
    """Returns the launcher's id for the rank's job, if that launcher has started the whole job."""
    launch = identity.launch
    return launch.id if launch and launch.size in (None, placement.world_size) else None


def master_of(identity: Identity, own_host: str) -> str | None:
    """Returns a checksum of the address at which the process's group meets."""
    variables = identity.variables
    if not (address := identity.master or next(filter(None, map(variables.get, KNOWN.master_addresses)), None)):
        return None
    host, port = host_and_port(address, variables.get("MASTER_PORT", ""))
    return checksum(f"{own_host if is_loopback(host) else host}:{port}")


def place(identities: Iterable[Identity]) -> dict[int, Placement]:
    by_pid = {identity.pid: identity for identity in identities}
    families: dict[int | None, list[Identity]] = defaultdict(list)
    for identity in by_pid.values():
        families[identity.parent if identity.parent in by_pid else None].append(identity)
    order = list(families[None])
    claims: dict[int, _Claim] = _claims_of(order, None)
    for parent in order:
        claims |= _claims_of(families[parent.pid], parent)
        order += families[parent.pid]
    claims = _claims_in_titles(order) | claims

    launchers = {identity.pid for identity in order if _is_known_launcher(identity)}
    for identity in reversed(order):
        below = [child for child in families[identity.pid] if child.pid in claims or child.pid in launchers]
        if below and not _is_first_among_equals(identity, below, claims):
            launchers.add(identity.pid)

    placements: dict[int, Placement] = {}
    for identity in order:
        above = placements.get(identity.parent or 0)
        placements[identity.pid] = _placement(identity, above, claims.get(identity.pid), identity.pid in launchers)
    return placements


def _claims_of(children: list[Identity], parent: Identity | None) -> dict[int, _Claim]:
    if not children:
        return {}
    handed_out = dict(KNOWN.set_for_children).get(program_of(parent.command), ()) if parent else ()
    of_parent = parent.removed_variables | parent.variables if parent else {}
    inherited = {name: value for name, value in of_parent.items() if name not in handed_out}
    parent_claim = claim_in(inherited, {})
    several_arguments = len({child.argument_rank for child in children} - {None}) > 1
    claims = {}
    for child in children:
        claim = claim_in(child.variables, inherited)
        is_copy = (child.forked or child.multiprocessing) and not (parent and _are_peers(child, parent))
        if is_copy and parent and (parent.group or (claim and parent_claim and claim.rank == parent_claim.rank)):
            continue
        if child.group and child.group[0] is not None:
            claim = (claim or _Claim(0))._replace(rank=child.group[0])
        elif child.argument_rank is not None and (several_arguments or not parent_claim):
            claim = claim or _Claim(child.argument_rank, is_guessed=True)
        if claim and not _service_role(child):
            claims[child.pid] = claim
    # A launcher that carries a rank itself, or sets each in its own environment, has one child that looks the same.
    if (
        parent
        and parent_claim
        and not parent.group
        and all(claim.rank != parent_claim.rank for claim in claims.values())
    ):
        kinds = {_kind(child) for child in children if child.pid in claims}
        alike = (child for child in children if child.pid not in claims and _kind(child) in kinds)
        twin = next((child for child in alike if not _service_role(child)), None)
        if twin and claim_in(twin.variables, {}) == parent_claim:
            claims[twin.pid] = parent_claim
    return claims | _last_to_join(children, claims)


def _are_peers(first: Identity, second: Identity) -> bool:
    """Returns whether two processes have different ranks in one group, as where rank 0 has started the others."""
    if first.group is None or second.group is None or first.group[0] in (None, second.group[0]):
        return False
    return first.group[1] == second.group[1] and master_of(first, "") == master_of(second, "")


def _last_to_join(children: list[Identity], claims: dict[int, _Claim]) -> dict[int, _Claim]:
    """Returns the rank of the one child that has not told its own, by elimination.

    That needs as many copies of one program as its group has ranks, and the ranks of all the other copies.
    """
    joined = next((child for child in children if child.group and not (child.forked or child.multiprocessing)), None)
    if joined is None or joined.group is None or len(children) < joined.group[1]:
        return {}
    size, alike = joined.group[1], [child for child in children if _kind(child) == _kind(joined)]
    silent = [child for child in alike if child.pid not in claims and not _service_role(child)]
    missing = set(range(size)) - {claims[child.pid].rank for child in alike if child.pid in claims}
    is_clear = len(alike) == size and len(silent) == len(missing) == 1 and len(claims) == size - 1
    return {silent[0].pid: _Claim(missing.pop(), size)} if is_clear else {}


def _claims_in_titles(identities: list[Identity]) -> dict[int, _Claim]:
    """Returns the ranks that the processes' titles give, by pid.

    A title such as `VLLM::Worker_PP1_TP3` gives a place in the data, pipeline and tensor dimensions.
    """
    places: dict[int, tuple[int, ...]] = {}
    titles = {identity.pid: identity.command[0] for identity in identities if identity.command}
    for identity in identities:
        title = titles.get(identity.pid, "")
        if _RANK_TITLES.match(title) and title != titles.get(identity.parent or 0):
            numbers = dict(re.findall(r"_(DP|PP|PCP|TP)(\d{1,5})", title))
            places[identity.pid] = tuple(int(numbers.get(axis, 0)) for axis in ("DP", "PP", "PCP", "TP"))
    if not places:
        return {}
    _, stages, contexts, shards = (max(axis) + 1 for axis in zip(*places.values(), strict=True))
    # SGLang's attention replicas share one numbering of the shards.
    is_shared = len({place[1:] for place in places.values()}) == len(places)
    return {
        pid: _Claim((((0 if is_shared else replica) * stages + stage) * contexts + context) * shards + shard)
        for pid, (replica, stage, context, shard) in places.items()
    }


def _kind(identity: Identity) -> tuple[bool, bool, str]:
    return identity.forked, identity.multiprocessing, program_of(identity.command)


def program_of(command: list[str]) -> str:
    """Returns the command's script or module, without its folder."""
    words = (word for word in command[1:] if not word.startswith("-"))
    return next(words, "").rpartition("/")[2]


def own_name(identity: Identity, parent: Identity | None) -> str | None:
    """Returns the name that the process has given itself.

    A fork has its parent's title, and `Process-3` says no more than `child`.
    """
    if identity.title and identity.title != (parent and parent.title):
        return identity.title
    name = identity.multiprocessing_name
    is_own = name and name != (parent and parent.multiprocessing_name) and not _UNNAMED.fullmatch(name)
    return name.encode(errors="backslashreplace").decode() if name and is_own else None


def _is_known_launcher(identity: Identity) -> bool:
    return not (identity.forked or identity.multiprocessing) and program_of(identity.command) in KNOWN.launchers


def _is_first_among_equals(identity: Identity, children: list[Identity], claims: dict[int, _Claim]) -> bool:
    """Returns whether the parent is a rank beside its children, as Lightning's rank 0 is, which starts
    copies of itself.
    """
    own = claims.get(identity.pid)
    if own is None or any(child.pid in claims and claims[child.pid].rank == own.rank for child in children):
        return False
    return bool(identity.group) or all(_kind(child) == _kind(identity) for child in children)


def _service_role(identity: Identity) -> "Role | None":
    return _service_role_in(identity.variables)


def _service_role_in(variables: Variables) -> "Role | None":
    return next((role for name, value, role in KNOWN.service_roles if variables.get(name) == value), None)


def _placement(identity: Identity, above: Placement | None, claim: _Claim | None, is_launcher: bool) -> Placement:
    if is_launcher:
        return Placement("launcher")
    if claim:
        size = identity.group[1] if identity.group else claim.size
        # A group can take in what several commands have started, unless their launcher lays out the hosts itself.
        may_be_part = identity.has_joined and not claim.local_size
        launched = None if claim.size == size or may_be_part else claim.size
        spans_hosts = _spans_hosts(identity, claim, size)
        is_guessed = claim.is_guessed and not identity.group
        return Placement("rank", claim.rank, None, size, launched, spans_hosts, is_guessed, may_be_part)
    if above and above.role in ("rank", "worker"):
        return Placement("worker", worker_of=above.worker_of if above.rank is None else above.rank)
    service = _service_role(identity)
    if service and not (above and above.role in (service, "child") and (identity.forked or identity.multiprocessing)):
        return Placement(service)
    return Placement("child" if above else "main")


def _spans_hosts(identity: Identity, claim: _Claim, size: int | None) -> bool:
    variables = identity.variables
    if claim.local_size and claim.size:
        return claim.local_size < claim.size
    if variables.get("SLURM_STEP_NUM_NODES", "1") != "1" or (identity.launch and identity.launch.size is None):
        return True
    if "SLURM_STEP_NUM_NODES" in variables and variables.get("SLURM_STEP_NUM_TASKS") == str(size):
        return False
    masters = [variables[name] for name in KNOWN.master_addresses if name in variables]
    masters += [identity.master] if identity.master else []
    return any(not is_loopback(host_and_port(master, "")[0]) for master in masters)
