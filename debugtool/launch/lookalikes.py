"""A launcher that sets each rank in its own environment passes for that rank, until the other ranks show what it is."""

from collections import defaultdict

from debugtool.launch.member import Member


def may_be_rank(member: Member) -> bool:
    return member.placement.role == "worker" and not (member.identity.forked or member.identity.multiprocessing)


def launcher_of(worker: Member, members: list[Member]) -> Member | None:
    """Its parent, if that has started the same command with another rank."""
    parent = next((member for member in members if member.pid == worker.identity.parent), None)
    if parent is None or not _may_be_launcher(parent):
        return None
    siblings = [other for other in members if may_be_rank(other) and other.identity.parent == parent.pid]
    if parent.ended is not None or parent.placement.role == "launcher":
        siblings += (member for member in members if member.placement.role == "rank")
    ranks = {_rank_of(sibling) for sibling in siblings if sibling.identity.command == worker.identity.command}
    return parent if ranks - {_rank_of(worker)} else None


def launchers_of_orphans(ranks: list[Member]) -> list[Member]:
    """Those that ended before any of their ranks had announced itself, and so were never seen as a parent."""
    teams: dict[tuple[str, ...], dict[int | None, Member]] = defaultdict(dict)
    for member in ranks:
        teams[tuple(member.identity.command)][member.placement.rank] = member
    loners = [member for member in ranks if len(teams[tuple(member.identity.command)]) == 1]
    twins = {rank: twin for team in teams.values() if len(team) > 1 for rank, twin in team.items()}
    return [loner for loner in loners if (twin := twins.get(loner.placement.rank)) and _left_behind(loner, twin)]


def _left_behind(launcher: Member, twin: Member) -> bool:
    overlaps = launcher.start <= twin.start and twin.started <= (launcher.ended or 0)
    return overlaps and launcher.status == 0 and _may_be_launcher(launcher)


def _may_be_launcher(member: Member) -> bool:
    return member.identity.parent is None and not member.identity.group


def _rank_of(member: Member) -> int | None:
    return member.placement.worker_of if member.placement.rank is None else member.placement.rank
