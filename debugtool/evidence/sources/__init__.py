"""The sources of evidence, in the order in which their excerpts are shown. A new source is a module and a row here."""

from debugtool.evidence.source import Source
from debugtool.evidence.sources import ascend, flight_recorder, ge_graphs, hccl, nccl, uce, worker_log

SOURCES = (
    Source(("plog", "device", "text"), uce.read),
    Source(("plog", "device", "text"), ascend.read),
    Source(("plog", "text"), hccl.read),
    Source(("graph",), ge_graphs.read),
    Source(("dump",), flight_recorder.read),
    Source(("text",), nccl.read),
    Source(("text",), worker_log.read),
)
