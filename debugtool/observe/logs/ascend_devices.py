"""Which host and device each process of an Ascend job ran on, and under which addresses its peers know it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Process, ProcessKey
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters

_JOINED = lazy_regex(r"rankNum\[(\d{1,7})\], ?rank\[(\d{1,7})\]")
_IN_GROUP = lazy_regex(r"hcclCommInitInfo:.*?\], ?rank\[(\d{1,7})\].*identifier\[([^\]]+)\]")
_SERVER = lazy_regex(r"\bserver(?:Id)?\[([\da-fA-F.:]{3,45})[%\]]")
# The physical number is the one that `npu-smi` and the other ranks use.
_DEVICES = (lazy_regex(r"(?:phydevId|devPhyId)\[(\d{1,3})\]"), lazy_regex(r"(?:logicDevId|\bdevice)\[(\d{1,3})\]"))
_ADDRESS = lazy_regex(r"(?:deviceIp|\[Nic\]Listen on ip)\[([\da-fA-F.:]{3,45})\]")
_ADDRESS_ON_HOST = lazy_regex(r"\[Vnic\]Listen on ip\[([\d.]{7,15})\]")
_PID = lazy_regex(r"\] ?\w+\((\d{1,10})[,:]")
_NAMES_NO_HOST = lazy_regex(r"run|debug|plog|device-\d+|rank[-_]?\d+|(process_|p)?logs?|ascend|\d+")
_WORKER = lazy_regex(r"worker-(\d{1,7})")
# What ascend-faultdiag collects of each host with `hccn_tool`.
_PORT_LISTING = "npu_info"
_PORT = lazy_regex(r"hccn_tool -i (\d{1,3}) -ip -g\s+ipaddr:(\S{3,45})")


@dataclass
class Device:
    """What one process's logs say of its host, device, rank and addresses."""

    process: Process
    # The folder that its host's logs were copied into.
    folder: str
    number: int | None = None
    server: str | None = None
    # The size of the largest group that it has joined, and its rank there.
    size: int = 0
    rank: int | None = None
    ranks_in_groups: dict[str, int] = field(default_factory=dict)
    addresses: set[str] = field(default_factory=set)
    # Those that only the devices of its own host use. Every host has the same.
    addresses_on_host: set[str] = field(default_factory=set)

    def learn(self, line: str) -> None:
        if (joined := _JOINED.search(line)) and int(joined[1]) > self.size:
            self.size, self.rank = int(joined[1]), int(joined[2])
        if member := _IN_GROUP.search(line):
            self.ranks_in_groups[member[2]] = int(member[1])
        if self.number is None and (named := next(filter(None, (each.search(line) for each in _DEVICES)), None)):
            self.number = int(named[1])
        self.server = self.server or next(iter(_SERVER.findall(line)), None)
        self.addresses.update(_ADDRESS.findall(line))
        self.addresses_on_host.update(_ADDRESS_ON_HOST.findall(line))

    def shares_host_with(self, other: "Device") -> bool:
        return self.server == other.server if self.server and other.server else self.folder == other.folder


def devices_in(logs: Sequence[LogFile]) -> dict[ProcessKey, Device]:
    """Returns one for each process that has a host log. HCCL tells all this as it starts, so the heads are enough."""
    devices: dict[ProcessKey, Device] = {}
    for log in logs:
        if log.owner and log.kind == "plog":
            folders = (
                part for part in reversed(log.path.absolute().parent.parts) if not _NAMES_NO_HOST.fullmatch(part)
            )
            device = devices.setdefault(log.owner.key, Device(log.owner, next(folders, "")))
            lines = [line for line in log.head().splitlines() if " HCCL(" in line]
            # Logs that were put together by hand can have the lines of other processes too.
            own = [line for line in lines if (pid := _PID.search(line)) and int(pid[1]) == log.owner.pid]
            for line in own or lines:
                device.learn(line)
    return devices


def listed_ports(logs: Sequence[LogFile]) -> Iterator[tuple[str, int, str]]:
    """Yields the host, number and address of each device that a listing of network ports has."""
    for log in logs:
        if log.path.name.startswith(_PORT_LISTING):
            yield from ((log.path.parent.name, int(number), address) for number, address in _PORT.findall(log.head()))


def learn_places(logs: Sequence[LogFile], table: LogWriters) -> None:
    """With no captured run, gives the processes their hosts and devices, and the ranks that they still lack."""
    devices = [device for device in devices_in(logs).values() if device.number is not None]
    largest = max((device.size for device in devices), default=0)
    in_world = [device for device in devices if device.size == largest and device.rank is not None]
    # Several small groups of one size each have a rank 0.
    if len({device.rank for device in in_world}) == len(in_world):
        for device in in_world:
            device.process.world_size = device.process.world_size or largest
            if device.process.rank is None and device.process.role == "rank" and device.rank is not None:
                table.set_rank(device.process, device.rank)
    has_host_folders = len({device.folder for device in devices}) > 1
    ports: dict[str, set[int]] = defaultdict(set)
    for host, number, _ in listed_ports(logs):
        ports[host].add(number)
    taken: set[ProcessKey] = set()
    for device in devices:
        is_host = has_host_folders or _WORKER.fullmatch(device.folder)
        name = device.folder if is_host else _worker_of(device, ports) or device.server
        device.process.device = device.number
        if name and ProcessKey(name, device.process.pid) not in taken:
            device.process.host = name
            taken.add(device.process.key)


def _worker_of(device: Device, ports: dict[str, set[int]]) -> str | None:
    """Returns the name of the ModelArts worker that has this device.

    ModelArts keeps the logs by rank, and gives the ranks to its workers' devices in order.
    """
    for host, numbers in ports.items():
        if (worker := _WORKER.fullmatch(host)) and device.rank == int(worker[1]) * len(numbers) + (device.number or 0):
            return host
    return None
