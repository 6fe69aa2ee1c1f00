"""`install` puts this folder on `sys.path`, which is all that a worker inherits when it is not forked."""
