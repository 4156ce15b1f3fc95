"""What the control commands do: start, change, pause and stop profiling, and manage sessions."""
