policy:
  observations: 4
  actions: 2
  widths: [16]
