"""The public functions. Each checks its arguments, makes a plan and runs a program."""
