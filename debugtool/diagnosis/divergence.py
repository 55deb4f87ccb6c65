"""Where the call paths of two sets of ranks diverge, and which loop or branch of the source allows that.

A block is named only if the source has it around one of their lines. The first of these that fits is taken:

1. A condition on the rank that only one side is inside.
2. A loop that one side is in and the other has left, unless their last common collective was not in it, or the other
   side made that round too and only skipped a branch in it.
3. A branch in the function where they diverge, or a `continue` or `return` that skips one side's line.
4. A branch in the user's functions below that.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from debugtool.diagnosis.actors import Actor
from debugtool.diagnosis.disagreement import Side, lines_of
from debugtool.diagnosis.explanation import Culprit
from debugtool.diagnosis.findings import Finding
from debugtool.diagnosis.places import group_being_created, python_path
from debugtool.knowledge.family import grouped, ranks_of
from debugtool.knowledge.glue import is_telling, own_frames
from debugtool.knowledge.names import base_name
from debugtool.knowledge.threads import is_at_exit
from debugtool.knowledge.waits import communicates, unqualified
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, SourceBlock

# Not `local_rank != -1`, which only asks whether the job is distributed.
_RANK_TEST = lazy_regex(
    r"(?:rank|process_index)(?:\(\))? (?:[=!]= (?!-1)|[<>]=? [1-9a-z]|> 0|%|(?:not )?in )|rank(?:\(\))?$"
    r"|\bis_(?:local_|world_|global_)?(?:main|master|chief|zero|rank_?(?:0|zero)|process_zero)|master_process"
)
_COUNTING_LOOP = lazy_regex(r"for (\w+)\b.* in (?:\w+\()?(?:t?range|enumerate|(?:itertools\.)?count)\(")
# Such a condition has the same value on all ranks.
_SETUP_TEST = lazy_regex(r"is_initialized|is_available|distributed|world_size|rank (?:!= -1|>= 0)")
_NUMBER = lazy_regex(r"[0-9]{1,18}")
_MOST_EXITS = 2
_NO_ERRORS = ("except StopIteration", "except KeyboardInterrupt")
# Stands for the place after a script's last line, or after a call has returned.
_END = Frame("python", None, None, None, None)


class CallPath(NamedTuple):
    """Some ranks, and the Python frames that led to their call, outermost first."""

    ranks: list[int]
    frames: Sequence[Frame]
    # The whole numbers that the first of them had in its variables, by function and name.
    counters: Mapping[tuple[str, str], int] = {}


class Divergence(NamedTuple):
    """Two call paths, and the frame from which they differ."""

    # The outvoted ranks, if there are any.
    one: CallPath
    other: CallPath
    # The position in both paths of the first frame that differs.
    depth: int


class DivergentBlock(NamedTuple):
    """The loop or branch at which two call paths diverge."""

    block: SourceBlock
    # For a loop, the ranks that are still in it. For a branch, those whose line depends on it.
    inside: CallPath
    outside: CallPath
    # For a loop: a branch that would lead to the same lines if no rank had left the loop early.
    rival: SourceBlock | None = None


def block_name(block: SourceBlock) -> str:
    """Returns text such as "`if rank == 0` (train.py:12)"."""
    return f"`{block.header}` ({base_name(block.file)}:{block.first_line})"


def contains(block: SourceBlock, frame: Frame) -> bool:
    return block.file == frame.file and block.first_line <= (frame.line or 0) <= block.last_line


def tests_the_rank(block: SourceBlock) -> bool:
    return block.kind == "if" and bool(_RANK_TEST.search(block.header))


def early_exits(
    loop: SourceBlock, blocks: Sequence[SourceBlock], kinds: Sequence[str] = ("break", "continue", "return")
) -> list[SourceBlock]:
    """Returns the blocks in the loop whose jump ends it or skips the rest of a round."""
    jumps = (each for each in blocks if each.jump in kinds and each.file == loop.file)
    return [each for each in jumps if loop.first_line < each.first_line <= loop.last_line]


def handler_in(loop: SourceBlock, path: Sequence[Frame], blocks: Sequence[SourceBlock]) -> SourceBlock | None:
    """Returns the user's `except` by which a round of the loop can do without the call that `path` leads to.

    `path` starts at the outermost frame.
    """
    in_loop = [frame for frame in dropwhile(lambda frame: not contains(loop, frame), path) if frame.user]
    handlers = (
        block
        for frame in reversed(in_loop)
        for block in blocks
        if block.try_line and block.file == frame.file and block.try_line <= (frame.line or 0) < block.first_line
        if block.try_line > loop.first_line or not contains(loop, frame)
    )
    return next((each for each in handlers if each.header not in _NO_ERRORS), None)


def loops_on(path: Sequence[Frame], blocks: Sequence[SourceBlock]) -> list[SourceBlock]:
    """Returns the user's loops that `path`, which starts at the outermost frame, goes through, the innermost first."""
    loops = sorted((block for block in blocks if block.kind == "loop"), key=lambda block: -block.first_line)
    return [loop for frame in reversed(path) if frame.user for loop in loops if contains(loop, frame)]


def innermost_loop(path: Sequence[Frame], blocks: Sequence[SourceBlock]) -> SourceBlock | None:
    return next(iter(loops_on(path, blocks)), None)


def early_exit_advice(
    loop: SourceBlock,
    path: Sequence[Frame],
    ranks: str,
    blocks: Sequence[SourceBlock],
    stops: Sequence[SourceBlock] = (),
) -> str:
    """Returns the next step for `ranks`, which made fewer calls in the loop than the ranks on `path`.

    `stops` has further blocks by which they can have left it, such as early stopping between two epochs.
    """
    exits = sorted(early_exits(loop, blocks), key=lambda each: each.first_line)
    exits = list(dict.fromkeys([*exits, *stops]))[:_MOST_EXITS]
    jumps = " or ".join(f"the `{each.jump}` under {block_name(each)}" for each in exits)
    if (handler := handler_in(loop, path, blocks)) and handler not in exits:
        jumps = " or ".join(filter(None, [jumps, f"the {block_name(handler)}"]))
    if not loop.header.startswith("for ") and [each.header for each in exits] == ["except StopIteration"]:
        return f"give every rank the same number of batches: {ranks} ran out of them first, unless told to stop early"
    if not loop.header.startswith("for "):
        check = f"see why the loop's condition{f', or {jumps},' if jumps else ''} ends it sooner on {ranks}"
    elif jumps:
        check = f"see whether {ranks} took {jumps}, or had fewer items"
    else:
        return f"give every rank the same number of batches or items to loop over: {ranks} had fewer"
    return f"{check}: all ranks have to agree on when to stop or skip"


# Several explanations ask, and the answer takes a pass over all ranks.
_DIVERGENCES: WeakKeyDictionary[Culprit, Divergence | None] = WeakKeyDictionary()


def divergence_of(culprit: Culprit) -> Divergence | None:
    """Returns where ranks that make different calls diverge, by their records or else by their stacks."""
    if culprit not in _DIVERGENCES:
        _DIVERGENCES[culprit] = _divergence_in(culprit.finding, [*filter(tests_the_rank, culprit.run.blocks)])
    return _DIVERGENCES[culprit]


def _divergence_in(finding: Finding, rank_tests: Sequence[SourceBlock]) -> Divergence | None:
    if finding.disagreement and finding.disagreement.interleaved:
        return None
    call_paths = _recorded_paths(finding, rank_tests) or _captured_paths(finding, rank_tests)
    if call_paths is None:
        return None
    one, other = call_paths
    pairs = enumerate(zip(one.frames, other.frames, strict=False))
    depth = next((index for index, (a, b) in pairs if (a.function, a.line) != (b.function, b.line)), None)
    return _divergence_on_one_line(finding, one, other) if depth is None else Divergence(one, other, depth)


def _divergence_on_one_line(finding: Finding, one: CallPath, other: CallPath) -> Divergence | None:
    """Returns the divergence of two call paths of which one begins with the other, or None.

    In `model(x).sum().backward()`, one side can still be in `forward` when the other has returned from it.
    """
    found, (outer, inner) = finding.disagreement, sorted((one, other), key=lambda call_path: len(call_path.frames))
    depth = len(outer.frames)
    if found is None or depth in (0, len(inner.frames)):
        return None
    # Otherwise the outer side may have yet to enter that function.
    before = found.shift.extra.call if found.shift else found.previous
    callers = (before.callers if before else None) or ()
    if unqualified(inner.frames[depth].function) not in (unqualified(frame.function) for frame in callers):
        return None
    returned = outer._replace(frames=(*outer.frames, _END))
    return Divergence(returned, other, depth) if outer is one else Divergence(one, returned, depth)


def path_of(frames: Frames, rank_tests: Sequence[SourceBlock]) -> tuple[Frame, ...]:
    """Returns `python_path(frames)` with the wrappers that test the rank, such as that of `@rank_zero_only`."""
    testing = {(block.file, block.function) for block in rank_tests}
    python = (frame for frame in reversed([*own_frames(frames)]) if frame.kind == "python")
    return tuple(frame for frame in python if is_telling(frame) or (frame.file, unqualified(frame.function)) in testing)


def _recorded_paths(finding: Finding, rank_tests: Sequence[SourceBlock]) -> tuple[CallPath, CallPath] | None:
    """Returns the paths of the two sides from their records, or None where the stacks are the better source.

    Stacks have fuller names, but show the call that disagrees only while every rank's thread is blocked in it.
    """
    found = finding.disagreement
    if found is None:
        return None
    sides: Sequence[Side] = (found.shift.extra, found.shift.other) if found.shift else found.sides[1::-1]
    are_blocked = bool(finding.compared) and all(each.thread and not each.is_on_device for each in finding.compared)
    if (are_blocked and found.is_pending_for_all and not found.shift) or not all(lines_of(each.call) for each in sides):
        return None
    one, other = (CallPath(each.ranks, path_of(each.call.callers or Frames(), rank_tests)) for each in sides)
    return one, other


def _captured_paths(finding: Finding, rank_tests: Sequence[SourceBlock]) -> tuple[CallPath, CallPath] | None:
    actors = [each for each in finding.compared if communicates(each.thread) and not each.is_on_device]
    groups = grouped(actors, lambda actor: id(actor.calling_frames))
    if len(groups) < 2 or all(each.is_in_a_message or group_being_created(each) for each in actors):
        return None
    odd = finding.vote.odd[0] if finding.vote else None
    places = grouped(groups, lambda group: _lines(group[0]))
    call_paths = sorted(([actor for group in place for actor in group] for place in places), key=len, reverse=True)
    one = next((call_path for call_path in call_paths if odd in call_path), call_paths[-1])
    other = next((call_path for call_path in call_paths if call_path is not one), None)
    return (_call_path(one, rank_tests), _call_path(other, rank_tests)) if other else None


def _lines(actor: Actor) -> tuple[tuple[str | None, int | None], ...]:
    return tuple((frame.function, frame.line) for frame in python_path(actor.calling_frames))


def _call_path(actors: list[Actor], rank_tests: Sequence[SourceBlock]) -> CallPath:
    frames = actors[0].calling_frames
    # A rank in its exit handlers is past the end of its script, whose frames are gone.
    path = (_END,) if is_at_exit(frames) else path_of(frames, rank_tests)
    thread = actors[0].thread
    values = (each for each in (thread.values if thread else ()) if each.frame < len(frames))
    numbers = (each for each in values if _NUMBER.fullmatch(each.text))
    counters = {(unqualified(frames[each.frame].function), each.name): int(each.text) for each in numbers}
    return CallPath(ranks_of(actor.process for actor in actors), path, counters)


def divergent_block_of(culprit: Culprit, divergence: Divergence) -> DivergentBlock | None:
    """Returns the block that best accounts for the divergence."""
    blocks, depth = culprit.run.blocks, divergence.depth
    orders = (divergence.one, divergence.other), (divergence.other, divergence.one)
    found = [(at, DivergentBlock(block, a, b)) for a, b in orders for at, block in _branches(a, b, depth, blocks)]
    if found and any(actor.is_in_a_message for actor in culprit.finding.compared):
        found = []  # the stages of a pipeline are meant to take different branches
    if by_rank := next((divergent for _, divergent in found if _RANK_TEST.search(divergent.block.header)), None):
        return by_rank
    near = [divergent for at, divergent in found if at == depth]
    deep = [divergent for at, divergent in found if at > depth and divergent.inside.frames[at].user]
    near.sort(key=lambda divergent: not contains(divergent.block, divergent.inside.frames[depth]))
    loops = [divergent for a, b in orders if (divergent := _loop_left(a, b, depth, blocks))]
    disagreement = culprit.finding.disagreement
    previous = disagreement.previous.callers if disagreement and disagreement.previous else None
    if previous and not (disagreement and disagreement.shift) and (loops[1:] or near or deep):
        loops = [divergent for divergent in loops if any(contains(divergent.block, frame) for frame in previous)]
    if previous and loops[1:]:
        # Both sides use the same helper's loop. The side that is still on the line of that collective has not left.
        last = [(frame.file, frame.line) for frame in previous]
        loops = [each for each in loops if ((own := each.inside.frames[depth]).file, own.line) in last]
    if len(loops) == 1:
        (loop,) = loops
        within = [each for each in near + deep if _is_within(each, loop)]
        same_round = within and _made_the_same_round(loop, None if disagreement and disagreement.shift else previous)
        if same_round and not early_exits(loop.block, blocks):
            return within[0]
        is_in_doubt = _rounds_ahead(loop.outside, loop.inside, depth, blocks) is None
        # A trainer's callback makes its call several frames below the loop over epochs.
        below = [each for each in deep if each.inside is loop.outside and not _SETUP_TEST.search(each.block.header)]
        rivals = [each for each in near if _rivals(each, loop, is_in_doubt)] + ([] if same_round is False else within)
        rivals += (each for each in below if _rivals(each, loop, is_in_doubt))
        return loop._replace(rival=rivals[0].block if rivals else None)
    return next(iter(near + deep), None)


def _is_within(branch: DivergentBlock, loop: DivergentBlock) -> bool:
    """Returns whether the ranks in the loop make their call under this branch, which a round can do without."""
    block, path = branch.block, loop.inside.frames
    if branch.inside is not loop.inside or block.else_line or _SETUP_TEST.search(block.header):
        return False
    start = next(at for at, frame in enumerate(path) if contains(loop.block, frame))
    is_in_body = contains(block, path[start]) and block.first_line > loop.block.first_line
    return (is_in_body and path[start].user) or any(
        frame.user and contains(block, frame) for frame in path[start + 1 :]
    )


def _made_the_same_round(loop: DivergentBlock, previous: Frames | None) -> bool | None:
    """Returns whether the ranks that left the loop began the round that the others are in. None if nothing tells.

    `previous` led to the last collective that they had in common.
    """
    name = _counter_of(loop.block)
    if name in loop.inside.counters and name in loop.outside.counters:
        return loop.outside.counters[name] >= loop.inside.counters[name]
    own, last = (
        next((frame.line or 0 for frame in frames if contains(loop.block, frame)), None)
        for frames in (loop.inside.frames, python_path(previous or Frames()))
    )
    return True if own and last and last < own else None


def _counter_of(loop: SourceBlock) -> tuple[str, str]:
    counted = _COUNTING_LOOP.match(loop.header)
    return loop.function, counted[1] if counted else ""


def _branches(
    own: CallPath, other: CallPath, depth: int, blocks: Sequence[SourceBlock]
) -> Iterator[tuple[int, SourceBlock]]:
    """Yields the branches on which a frame of `own` depends and none of `other` does, with that frame's position."""
    for at, frame in list(enumerate(own.frames))[depth:]:
        for block in blocks:
            if block.kind == "loop" or block.file != frame.file:
                continue
            if contains(block, frame):
                arms = {_is_in_else(block, each) for each in other.frames if contains(block, each)}
                # Both arms may make the call, unless the other ranks are known to be in the other one.
                if arms == {not _is_in_else(block, frame)} or (not arms and (at == depth or not block.else_line)):
                    yield at, block
            elif _can_skip(block, frame, blocks) and not any(_has_passed(block, each, frame) for each in other.frames):
                yield at, block


def _is_in_else(block: SourceBlock, frame: Frame) -> bool:
    return block.else_line is not None and (frame.line or 0) >= block.else_line


def _can_skip(block: SourceBlock, frame: Frame, blocks: Sequence[SourceBlock]) -> bool:
    if block.function != unqualified(frame.function) or block.last_line >= (frame.line or 0):
        return False
    loops = (each for each in blocks if each.kind == "loop" and contains(each, frame))
    return block.jump == "return" or (block.jump == "continue" and any(early_exits(each, [block]) for each in loops))


def _has_passed(block: SourceBlock, frame: Frame, skipped: Frame) -> bool:
    """Returns whether the other ranks are further down in the same function, and so did not take the jump either."""
    is_same_function = (frame.file, frame.function) == (skipped.file, skipped.function)
    return is_same_function and (frame.line or 0) > block.last_line


def _loop_left(inside: CallPath, outside: CallPath, depth: int, blocks: Sequence[SourceBlock]) -> DivergentBlock | None:
    """Returns the outermost loop that only `inside` is in, if `outside` can have been through it."""
    own, other = inside.frames[depth], outside.frames[depth]
    if other is not _END:
        if (own.file, own.function) != (other.file, other.function):
            return None
        rounds = _rounds_ahead(outside, inside, depth, blocks)
        if rounds is not None and (rounds, other.line or 0) < (0, own.line or 0):
            return None
    loops = [
        block
        for frame in inside.frames[depth:]
        for block in sorted(blocks, key=lambda each: each.first_line)
        if block.kind == "loop" and contains(block, frame) and not contains(block, other)
        # A library's loop that both sides are in, as over a trainer's callbacks, is no loop over their data.
        if frame.user or not any(contains(block, each) for each in outside.frames[depth:])
    ]
    return DivergentBlock(loops[0], inside, outside) if loops else None


def _rounds_ahead(one: CallPath, other: CallPath, depth: int, blocks: Sequence[SourceBlock]) -> int | None:
    """Returns how far `one` is ahead in the loops that both are in, such as over epochs. None if no counter tells."""
    loops = sorted((block for block in blocks if block.kind == "loop"), key=lambda block: block.first_line)
    for frames in zip(one.frames[: depth + 1], other.frames, strict=False):
        for loop in (each for each in loops if all(contains(each, frame) for frame in frames)):
            name = _counter_of(loop)
            if name not in one.counters or name not in other.counters:
                return None
            if lead := one.counters[name] - other.counters[name]:
                return lead
    return 0


def _rivals(branch: DivergentBlock, loop: DivergentBlock, may_be_ahead: bool) -> bool:
    """Returns whether the branch accounts for the same lines as the loop does.

    `may_be_ahead`: the ranks in the loop may have skipped the others' call, and begun the loop anew.
    """
    if branch.block.jump or not any(contains(branch.block, frame) for frame in branch.inside.frames):
        return False
    if branch.inside is loop.inside:
        return branch.block.file != loop.block.file or branch.block.first_line < loop.block.first_line
    return may_be_ahead
