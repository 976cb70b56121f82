"""Scalar formulas: each elementwise op and its derivative, written once for every back end.

The build imports this package before the extension exists. It imports only the standard library and itself.
"""
