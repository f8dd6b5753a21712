"""The one model that every reader produces and all analysis consumes."""

from whystall.profile.builder import ProfileBuilder
from whystall.profile.contexts import ROOT, Contexts, Frame, Kind
from whystall.profile.model import (
    Basis,
    Caveat,
    Column,
    Metric,
    Profile,
    Spread,
    Subject,
    Summary,
    Timeline,
    Tracks,
)
from whystall.profile.values import Entries, Values

__all__ = [
    "ROOT",
    "Basis",
    "Caveat",
    "Column",
    "Contexts",
    "Entries",
    "Frame",
    "Kind",
    "Metric",
    "Profile",
    "ProfileBuilder",
    "Spread",
    "Subject",
    "Summary",
    "Timeline",
    "Tracks",
    "Values",
]
