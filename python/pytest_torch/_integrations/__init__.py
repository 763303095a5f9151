"""Models from transformers, timm and torchvision, and inputs for them."""
