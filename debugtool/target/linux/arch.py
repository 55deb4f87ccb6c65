"""What differs between processors: registers, the trap instruction, system call numbers and signal frames."""

import os
from typing import NamedTuple

Registers = dict[str, int]
# A handler on an alternate signal stack has its callers on another stack. This many bytes are searched for its signal
# frame while the process stands still, and no handler goes deeper.
_HANDLER_DEPTH = 1 << 20
_MOST_SIGNAL_FRAMES = 4


class Architecture(NamedTuple):
    elf_machine: int
    # gdb's names, in the order of their DWARF numbers.
    dwarf: tuple[str, ...]
    # The same names, in the order of the kernel's NT_PRSTATUS register set.
    prstatus: tuple[str, ...]
    # Those that a signal's context starts with, in its order.
    context: tuple[str, ...]
    preserved: frozenset[str]
    pc: str
    sp: str
    # Where a call leaves its return address; None where it goes on the stack.
    link: str | None
    thread_pointer: str
    arguments: tuple[str, str]
    trap: bytes
    # The bits of a return address that are not a pointer authentication code.
    address_mask: int
    # Bytes that the kernel puts in every signal frame, and how far before them it saves the stack pointer.
    signal_mark: bytes
    saved_sp_before_mark: int
    # The code that a signal handler returns to, where it has no unwind information.
    signal_return: bytes
    # The calls that a thread can wait in.
    syscalls: dict[int, str]
    # The calls on files. Each has its name, and whether it starts with a descriptor, a path, or a folder and a path.
    file_calls: dict[int, tuple[str, str]]
    # The numbers of the calls that dbgrun makes itself.
    memfd_create: int
    pidfd_open: int
    kcmp: int


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _numbered(text: str) -> dict[int, str]:
    return {int(number): name for name, number in (entry.split("=") for entry in text.split())}


def _file_calls(**by_form: str) -> dict[int, tuple[str, str]]:
    return {number: (name, form) for form, text in by_form.items() for number, name in _numbered(text).items()}


X86_64 = Architecture(
    elf_machine=62,
    dwarf=_names("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip"),
    prstatus=_names(
        "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
        "fs_base gs_base ds es fs gs"
    ),
    context=_names("r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip"),
    preserved=frozenset(_names("rbx rbp r12 r13 r14 r15")),
    pc="rip",
    sp="rsp",
    link=None,
    thread_pointer="fs_base",
    arguments=("rdi", "rsi"),
    trap=b"\xcc",
    address_mask=2**64 - 1,
    signal_mark=b"\x33\0\0\0\0\0\x2b\0",  # cs, gs, fs and ss
    saved_sp_before_mark=24,
    signal_return=b"",
    syscalls=_numbered(
        "read=0 write=1 open=2 poll=7 ioctl=16 pread=17 pwrite=18 readv=19 writev=20 select=23 pause=34 nanosleep=35 "
        "connect=42 accept=43 sendto=44 recvfrom=45 sendmsg=46 recvmsg=47 wait4=61 fcntl=72 flock=73 fsync=74 "
        "sigtimedwait=128 sigsuspend=130 futex=202 restart_syscall=219 clock_nanosleep=230 epoll_wait=232 waitid=247 "
        "openat=257 pselect=270 ppoll=271 epoll_pwait=281 accept4=288 sendfile=40 io_getevents=208 semtimedop=220 "
        "io_pgetevents=333 io_uring_enter=426 epoll_pwait2=441 semop=65 msgsnd=69 msgrcv=70 mq_timedsend=242 "
        "mq_timedreceive=243 splice=275 recvmmsg=299"
    ),
    kcmp=312,
    file_calls=_file_calls(
        fd="read=0 write=1 fstat=5 lseek=8 pread=17 pwrite=18 readv=19 writev=20 sendfile=40 fsync=74 fdatasync=75 "
        "ftruncate=77 fchmod=91 fstatfs=138 getdents=217 fallocate=285 preadv=295 pwritev=296 syncfs=306 "
        "copy_file_range=326 preadv2=327 pwritev2=328",
        path="open=2 stat=4 lstat=6 access=21 execve=59 truncate=76 chdir=80 rename=82 mkdir=83 rmdir=84 creat=85 "
        "link=86 unlink=87 readlink=89 chmod=90 statfs=137 getxattr=191 listxattr=194",
        at="openat=257 mkdir=258 stat=262 unlink=263 rename=264 link=265 readlink=267 chmod=268 access=269 "
        "utimensat=280 rename=316 statx=332 openat2=437 access=439",
    ),
    memfd_create=319,
    pidfd_open=434,
)

_X0_TO_X30 = tuple(f"x{number}" for number in range(31))
AARCH64 = Architecture(
    elf_machine=183,
    dwarf=(*_X0_TO_X30, "sp", "pc"),
    prstatus=(*_X0_TO_X30, "sp", "pc", "cpsr"),
    context=(*_X0_TO_X30, "sp", "pc"),
    preserved=frozenset(_X0_TO_X30[19:]),
    pc="pc",
    sp="sp",
    link="x30",
    thread_pointer="tpidr",
    arguments=("x0", "x1"),
    trap=b"\x00\x00\x20\xd4",
    address_mask=2**48 - 1,
    signal_mark=b"\x01\x80PF\x10\x02\0\0",  # the header of the floating-point registers
    saved_sp_before_mark=32,
    signal_return=bytes.fromhex("681180d2 010000d4"),  # mov x8, #139; svc #0
    syscalls=_numbered(
        "epoll_pwait=22 fcntl=25 ioctl=29 flock=32 openat=56 read=63 write=64 readv=65 writev=66 pread=67 pwrite=68 "
        "pselect=72 ppoll=73 fsync=82 waitid=95 futex=98 nanosleep=101 clock_nanosleep=115 restart_syscall=128 "
        "sigsuspend=133 sigtimedwait=137 accept=202 connect=203 sendto=206 recvfrom=207 sendmsg=211 recvmsg=212 "
        "accept4=242 wait4=260 sendfile=71 io_getevents=4 semtimedop=192 io_pgetevents=292 io_uring_enter=426 "
        "epoll_pwait2=441 semop=193 msgsnd=189 msgrcv=188 mq_timedsend=182 mq_timedreceive=183 splice=76 recvmmsg=243"
    ),
    kcmp=272,
    file_calls=_file_calls(
        fd="fstatfs=44 ftruncate=46 fallocate=47 fchmod=52 getdents=61 lseek=62 read=63 write=64 readv=65 writev=66 "
        "pread=67 pwrite=68 preadv=69 pwritev=70 sendfile=71 fstat=80 fsync=82 fdatasync=83 syncfs=267 "
        "copy_file_range=285 preadv2=286 pwritev2=287",
        path="getxattr=8 listxattr=11 statfs=43 truncate=45 chdir=49 execve=221",
        at="mkdir=34 unlink=35 link=37 rename=38 access=48 chmod=53 openat=56 readlink=78 stat=79 utimensat=88 "
        "rename=276 statx=291 openat2=437 access=439",
    ),
    memfd_create=279,
    pidfd_open=434,
)

SUPPORTED = {"x86_64": X86_64, "aarch64": AARCH64}
HOST = SUPPORTED.get(os.uname().machine, X86_64)


def registers_from_context(values: list[int]) -> Registers:
    """Returns named registers from the recorder's form: the registers of a signal's context, and then the thread
    pointer.
    """
    return dict(zip((*HOST.context, HOST.thread_pointer), values, strict=True))


def interrupted_stack_pointers(start: int, stack: bytes) -> list[int]:
    """Returns the stack pointers in signal frames that lead out of these bytes.

    Some of those frames may be left-overs.
    """
    found: list[int] = []
    at = HOST.saved_sp_before_mark - 1
    while len(found) < _MOST_SIGNAL_FRAMES and (at := stack.find(HOST.signal_mark, at + 1, _HANDLER_DEPTH)) >= 0:
        place = at - HOST.saved_sp_before_mark
        saved = int.from_bytes(stack[place : place + 8], "little")
        if not start <= saved < start + len(stack):
            found.append(saved)
    return found
