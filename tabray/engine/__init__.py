"""Where the work runs: the engine protocol, the local engine, and the resources at hand."""
