"""One module a library. Each function fills a buffer, checks it, and returns the call to time.

Inputs are put into the library's own types beforehand and batches are left in them, so no peer is
charged for a conversion.
"""
