"""What a model costs on B beside A: latency, memory, compile time and size. Never cached."""
