"""The parts of the benchmarks of speed. Each contestant runs in a process of its own."""
