"""Holds one reader for each source of GPU figures. The system calls are thin, and the parsing is pure."""
