"""Patterns of module and parameter names, by the rule of the command's --only and --skip."""

import fnmatch
import itertools


def selects(pattern: str, name: str) -> bool:
    """Whether the pattern matches the whole name, or one of its dotted prefixes."""
    prefixes = itertools.accumulate(name.split("."), lambda head, part: f"{head}.{part}")
    return any(prefix == pattern or fnmatch.fnmatchcase(prefix, pattern) for prefix in prefixes)
