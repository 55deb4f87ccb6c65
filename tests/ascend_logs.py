"""Ascend logs written to the documented format. No device has produced them."""

from datetime import datetime

START = datetime(2025, 3, 14, 10, 0, 0).timestamp()
WORLD = "hccl_world_group"


def line(pid, when, module, text, level="ERROR"):
    stamp = datetime.fromtimestamp(when).strftime("%Y-%m-%d-%H:%M:%S.%f")
    return f"[{level}] {module}({pid},python3):{stamp[:-3]}.{stamp[-3:]} [task.cc:41]{pid} {text}"


def waited(pid, when, rank, remote, group=WORLD, size=4):
    failed = "[TaskExceptionHandler][Callback]Task run failed,"
    return [
        line(pid, when, "RUNTIME", "Task execute failed, device_id=0, stream_id=3, task_id=507053."),
        line(pid, when + 0.1, "HCCL", f"{failed} base information is streamID:[3], taskType[Notify Wait]."),
        line(pid, when + 0.2, "HCCL", f"{failed} para information is notify id:[0x18], remote rank:[{remote}]."),
        line(
            pid,
            when + 0.3,
            "HCCL",
            f"{failed} groupRank information is group:[{group}], rankSize[{size}], rankId[{rank}].",
        ),
    ]


def joined(pid, rank, group, size, when=START):
    text = f"Entry-HcclCommInitRootInfo:ranks[{size}], rank[{rank}], rootinfo: port[60000] identifier[{group}]"
    return line(pid, when, "HCCL", text, "INFO")


def write_log(root, pid, lines, when=START, folder="debug/plog"):
    stamp = datetime.fromtimestamp(when).strftime("%Y%m%d%H%M%S%f")[:-3]
    path = root / folder / f"{'device' if 'device' in folder else 'plog'}-{pid}_{stamp}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([line(pid, when, "GE", "初始化完成", "INFO"), *lines, ""]), encoding="utf-8")
    return path
