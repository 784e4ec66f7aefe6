"""The parts of `benchmarks/speed.py`. Each contestant runs in a process of its own."""
