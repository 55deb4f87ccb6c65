"""Whether GE's dumped graphs hold the operators that data-parallel training needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from debugtool.knowledge.frameworks.ascend_codes import WITHOUT_OPERATOR
from debugtool.knowledge.log_meanings import advice_on, meaning_of_log
from debugtool.model import LogExcerpt, ProcessKey
from debugtool.model.logs import GraphOperators
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    by_owner: dict[ProcessKey | None, list[LogFile]] = defaultdict(list)
    for log in logs:
        by_owner[log.owner_key].append(log)
    for graphs in by_owner.values():
        excerpt = _excerpt(graphs)
        if graphs[0].owner:
            yield LogObservation(graphs[0].owner, excerpt)
        else:
            table.note(" ".join(filter(None, [f"{excerpt.path}:", meaning_of_log(excerpt), advice_on(excerpt)])))


def _excerpt(graphs: list[LogFile]) -> LogExcerpt:
    # The files are numbered by stage, and the later stages have the inserted operators.
    homes = {name: next((log for log in graphs[::-1] if log.holds(name.encode())), None) for name in WITHOUT_OPERATOR}
    held = tuple(name for name, log in homes.items() if log)
    missing = tuple(name for name, log in homes.items() if not log)
    fact = GraphOperators(held, missing, bool(held) or any(log.holds(b"Hcom") for log in graphs))
    lines = [f"{name}: {log.shown_path.rpartition('/')[2] if log else 'not found'}" for name, log in homes.items()]
    folder = graphs[0].shown_path.rpartition("/")[0] or "."
    return LogExcerpt("GE graph", folder, lines, fact=fact)
