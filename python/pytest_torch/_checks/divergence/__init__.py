"""Where two models part: the layer, the operation and the line."""
