"""From a call to a launch: check and normalise, choose a kernel, and keep the plan."""
