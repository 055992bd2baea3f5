"""Least squares on arrays, by anchored Sherman-Morrison. Start reading at update.py."""

from olstream.model.fits import Fits, WindowFull, precompile
from olstream.model.results import DIAGNOSTICS, Results
from olstream.model.settings import Belief, Settings

__all__ = ["DIAGNOSTICS", "Belief", "Fits", "Results", "Settings", "WindowFull", "precompile"]
