"""What is kept in files: goldens, bundles and checkpoints."""
