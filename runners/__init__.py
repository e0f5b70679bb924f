"""The agent of a device, and all that it does to a kernel: compile, check, time, search."""
