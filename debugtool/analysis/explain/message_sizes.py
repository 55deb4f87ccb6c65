"""A send and the receive that it meets have different sizes."""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.phrases import actor_label, named, own_site, shapes
from debugtool.knowledge.devices import texts_of
from debugtool.knowledge.threads import needs_of
from debugtool.knowledge.words import process_label, ranks_phrase
from debugtool.lazy_regex import lazy_regex

# gloo compares the length in a message's header with that of the buffer.
_LENGTHS = lazy_regex(r"op\.preamble\.length <= op\.nbytes\. (\d{1,19}) vs (\d{1,19})")
_SEND_SHAPE_FIRST = "receive into a tensor of the sender's shape and dtype: if the shape varies, send it first"


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation with both sizes, from Flight Recorder or else from the check that failed in gloo."""
    return _by_records(culprit) or _by_lengths(culprit)


def _by_records(culprit: Culprit) -> Explanation | None:
    found = culprit.finding.message_mismatch
    if found is None:
        return None
    sent, expected = (
        shapes(each, with_type=found.sent.dtype != found.expected.dtype)
        + (f" at {named(each.queued_at)}" if each.queued_at else "")
        for each in (found.sent, found.expected)
    )
    return Explanation(
        cause="code",
        sentence=f"{process_label(found.sender)} sent {sent}, and {process_label(found.receiver)} expects {expected}",
        next_step=_SEND_SHAPE_FIRST,
        is_inferred=True,
        precedence=Precedence.RUNTIME,
    )


def _by_lengths(culprit: Culprit) -> Explanation | None:
    actor = culprit.failed
    if actor is None or actor.meaning != "mismatch" or culprit.finding.disagreement:
        return None
    lengths = next(filter(None, map(_LENGTHS.search, texts_of(actor.failure))), None)
    if lengths is None or actor.wait is None:
        return None
    peer, step = needs_of(actor.thread).rank, None
    if actor.wait.kind == "receive":
        step = _SEND_SHAPE_FIRST
    elif "all_to_all" in actor.wait.call:
        step = "exchange the split sizes first: each rank's output splits have to equal what its peers send to it"
    elif actor.in_flight or actor.wait.call != "Work.wait":
        return None  # a collective sends parts of its tensor, whose lengths would mislead
    return Explanation(
        cause="code",
        sentence=(
            f"{'a peer' if peer is None else ranks_phrase([peer])} sent {int(lengths[1]):,} bytes, and "
            f"{actor_label([actor])} had room for {int(lengths[2]):,} in {actor.wait.call}"
            + own_site(actor.calling_frames)
        ),
        next_step=step or _SEND_SHAPE_FIRST,
        precedence=Precedence.RUNTIME,
    )
