"""Whether another way of running a model gives the output of eager execution."""
