"""How PyTorch's operations are written as a case's. Each module adds its rules to one table."""

from fewbits._recording.rules import elementwise, indexing, layers, making, moving, reducing
from fewbits._recording.rules.site import RULES, Rule, Site

__all__ = [
    "RULES",
    "Rule",
    "Site",
    "elementwise",
    "indexing",
    "layers",
    "making",
    "moving",
    "reducing",
]
