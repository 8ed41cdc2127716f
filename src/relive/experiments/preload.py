"""Imported only by the server that jobs are forked from, to load what they all need."""

import gc

from relive import train  # noqa: F401  The package's own import is the quick one.
from relive.experiments import training  # noqa: F401

gc.freeze()  # A collection in a job would walk these objects, and so copy the pages that they lie in.
