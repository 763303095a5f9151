"""Trees, inputs, devices and the comparison pipeline that every check goes through."""
