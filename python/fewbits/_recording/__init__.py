"""Turns a PyTorch function into a case. Only this package knows PyTorch's operations."""

from fewbits._recording.case import case_of
from fewbits._recording.permissions import Permissions

__all__ = ["Permissions", "case_of"]
