"""Imported only by the server that jobs are forked from, to load what they all need."""

import gc
from importlib import import_module

gc.disable()
import_module("relive.experiments.training")
gc.freeze()  # A collection in a job would walk these objects, and so copy the pages that they lie in.
gc.enable()
