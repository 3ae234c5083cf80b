"""Serves every model at one address: routing by name, each API's dialect, metering, control and the recipes for
clients.
"""
