"""From a call on arrays to a launch: infer its problem, choose a config for its lengths, and prepare that once."""
