"""The public functions. Each checks its arguments, makes a plan and calls a kernel."""
