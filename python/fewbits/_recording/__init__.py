"""Turns a PyTorch function into a case. Only this package knows PyTorch's operations."""

from fewbits._recording.case import recorded
from fewbits._recording.permissions import Permissions
from fewbits._recording.rearranging import diagnosed

__all__ = ["Permissions", "diagnosed", "recorded"]
