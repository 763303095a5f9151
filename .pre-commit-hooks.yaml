# The hook's own environment has the checker. The project's .venv, or --python, runs the code.
- id: torchtyc
  name: torchtyc
  description: Check jaxtyping shapes by tracing on meta tensors
  entry: torchtyc check
  language: python
  types: [python]
  require_serial: true
