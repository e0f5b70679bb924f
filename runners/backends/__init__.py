"""Back ends, which allocate, launch and time on a device, each with its vendor baselines."""
