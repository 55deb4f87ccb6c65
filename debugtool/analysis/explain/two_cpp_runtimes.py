"""A library has its own copy of libstdc++ linked in and exports it, so that two copies share parts of their state."""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.native import context_of, crash_of, file_label, frames_of, function_names, is_overflow
from debugtool.knowledge.libraries import is_platform
from debugtool.knowledge.words import listed
from debugtool.lazy_regex import lazy_regex

# Streams and regular expressions use locales, whose tables are numbered by variables that exist once in a process.
_USES_LOCALES = lazy_regex(r"std::(.*::)?\w*(locale|facet|stream|filebuf|basic_ios|ios_base|codecvt|ctype|num_|regex)")
_DEPTH = 12


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation that names the copies, if the crash is in the part of the library that
    they cannot share.
    """
    failure = crash_of(culprit)
    copies = next((each.libraries for each in context_of(failure).duplicates if each.kind == "cpp_runtime"), ())
    if failure is None or not copies or is_overflow(failure):
        return None
    if not any(map(_USES_LOCALES.match, function_names(frames_of(failure)[:_DEPTH]))):
        return None
    static = listed(file_label(each) for each in copies if not is_platform(each.path))
    return Explanation(
        cause="environment",
        sentence=f"{listed(map(file_label, copies))} each export a copy of libstdc++, which the loader has mixed",
        next_step=f"link {static} to the shared libstdc++, or hide its copy with -Wl,--exclude-libs,ALL",
        is_inferred=True,
        precedence=Precedence.RUNTIME,
    )
