"""Assembly by torch operations of static shape, for tensors that the copy kernel cannot write."""
