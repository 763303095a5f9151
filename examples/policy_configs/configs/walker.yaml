policy:
  observations: 24
  actions: 6
  widths: [64, 32]
