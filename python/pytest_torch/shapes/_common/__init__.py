"""What the command and its worker both use."""
