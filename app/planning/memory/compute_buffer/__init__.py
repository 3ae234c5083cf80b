"""Calculates the size of llama.cpp's compute buffers: the peak of what one micro-batch holds at once.

The terms are the tensors of llama.cpp's graph. Their multiples also cover the gaps that its allocator leaves, and
were fitted to the engine's own figures. tests/benchmarks/memory.py holds them against real loads.
"""
