"""The command line: a thin layer over the Python calls.

Commands import what they need when they run, so that `tdlearn --help` is instant.
"""
